"""Compares the candidates of all the models, and tests the best against "no clusters"."""

from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple

import numpy as np

from partita.algorithms.model_selection.candidate import (
    Candidate,
    ModelName,
    get_min_group_size,
    score_boundaries,
)
from partita.algorithms.model_selection.density_candidates import (
    complete_labels,
    list_density_candidates,
    propagate_labels,
)
from partita.algorithms.model_selection.graph_significance import (
    compute_boundary_sparsity,
    compute_conductance,
)
from partita.algorithms.model_selection.latent_classes import (
    compute_latent_class_gain,
    has_associated_columns,
)
from partita.algorithms.model_selection.sample import Sample
from partita.algorithms.model_selection.unimodal_model import fit_unimodal_models
from partita.api.model_selection.convex_candidates import ConvexSearch
from partita.metrics.adjusted_rand import compute_adjusted_rand
from partita.metrics.silhouette import compute_silhouettes
from partita.runtime import thread_pool
from partita.runtime.arrays import Floats, Ints

type Structure = Literal["clear", "weak", "none"]

# A score above this needs no support from the likelihood, and a mixture must exceed the unimodal
# models by this many nats. Both were set on simulated data without clusters.
_DECISIVE_SCORE, _MIN_BIC_MARGIN = 0.4, 2.0
# If some boundary is nearly significant, and a normal distribution is rejected by this many nats,
# a skewed or bounded one must beat the mixtures by as many.
_SUGGESTIVE_SCORE, _STRONG_BIC_MARGIN = -0.4, 15.0
# Structure is weak if more than this fraction of the units' nearest neighbors are in other
# clusters, as for two normal clusters whose means are about three standard deviations apart.
_MAX_CLEAR_OVERLAP, _OVERLAP_NEIGHBOR_COUNT = 0.09, 3
# If no candidate is significant, a well-fitted mixture without light tails is preferred, unless a
# density cut has less than this fraction of its conductance.
_DECISIVE_CONDUCTANCE_RATIO = 0.6
_MIN_CLEAR_SILHOUETTE = 0.35  # Between "weak" and "reasonable" in Kaufman and Rousseeuw (1990).
# The boundary sparsity is about 1.2 for tiles of a uniform shape, and 1.5 for normal clusters that
# overlap, in 2D. In many dimensions, the spacing of neighbors hardly varies with density.
_MIN_SPARSITY, _MAX_GRAPH_DIMENSION = 1.35, 3
_TIE_MARGIN, _MIN_EQUIVALENT_RAND_INDEX = 0.5, 0.97
_DECISIVE_SIGNIFICANCE = 2.0
_MIN_DENSITY_UNITS = 12
# Up to this many units, the tests have little power. Groups of a few units and an eighth of the
# sample are then offered as weak if the silhouette is "reasonable" (Kaufman and Rousseeuw 1990).
_MAX_SMALL_SAMPLE_UNITS, _MIN_SMALL_GROUP_UNITS, _MIN_SMALL_SAMPLE_SILHOUETTE = 60, 3, 0.5


class SearchResult(NamedTuple):
    """The outcome of a search.

    Attributes:
        ranking: the selected candidate, then the best of each other model or k.
        structure: how strongly the data supports clusters.
        reason: the evidence, as sentences.
        scores: the best score of each k that was tested.
    """

    ranking: list[Candidate]
    structure: Structure
    reason: str
    scores: dict[int, float]


def search_continuous_models(
    sample: Sample,
    cut_tree: Callable[[int], Ints],
    ks: Ints,
    models: Collection[ModelName],
    min_samples_values: Sequence[int],
    polishes: bool,
) -> SearchResult:
    """Select among the partitions of `sample` into one of `ks` clusters."""
    candidates: list[Candidate] = []
    if "density" in models and len(sample.units) >= _MIN_DENSITY_UNITS:
        sample.neighbors  # noqa: B018  # Computed once, before the threads share it.
        for found in thread_pool.map_items(
            lambda min_samples: list_density_candidates(sample, min_samples, ks), min_samples_values
        ):
            candidates += found
    convex = ConvexSearch(sample, cut_tree, polishes)
    convex_models = [model for model in models if model != "density"]
    candidates = convex.list_candidates(ks, convex_models, candidates) + candidates
    if not candidates:
        return SearchResult([], "none", "No model gives that many clusters.", {})
    candidates = sorted(_reduce_tiling_scores(sample, candidates), key=lambda each: -each.score)
    scores, best = {each.k: each.score for each in reversed(candidates)}, candidates[0]
    # Neither the reward nor the reduction that the fit of a mixture gives counts as evidence.
    evidence = min(best.score, score_boundaries(best.significances).sum())
    is_decisive = evidence >= _DECISIVE_SCORE
    mixture = _find_overlapping_mixture(sample, convex, candidates)
    is_partly_significant = best.model != "density" and best.significances.min() < 1
    explanation = ""
    if mixture is not None and mixture.k >= best.k:
        if mixture.k > best.k:
            explanation = f" A mixture of {mixture.k} normal distributions fits the data best."
        best = mixture
    elif not is_decisive or (len(ks) == 1 and is_partly_significant):
        k = convex.best_fitted_k if len(ks) > 1 and convex.is_well_fitted(best.k) else best.k
        best = _select_without_significance(sample, convex, candidates, k)
    else:
        best = _select_best_fit(convex, candidates)
    best = best._replace(labels=propagate_labels(sample.density_space, best.labels))
    ranking = _select_distinct([best, *candidates])
    reason = _describe_boundaries(best.significances) + explanation
    if not is_decisive:
        if _is_unimodal(sample, convex, evidence):
            return _evaluate_unimodal_sample(sample, ranking, scores)
        reason += " No unimodal distribution explains the data well."
    neighbors = sample.neighbors.indices[:, :_OVERLAP_NEIGHBOR_COUNT]
    overlap = (best.labels[neighbors] != best.labels[:, None]).mean()
    if overlap > _MAX_CLEAR_OVERLAP:
        reason += f" The clusters overlap: {overlap:.0%} of nearest neighbors are in another one."
    is_clear = overlap <= _MAX_CLEAR_OVERLAP and is_decisive and best.score >= 0
    return SearchResult(ranking, "clear" if is_clear else "weak", reason, scores)


def search_categorical_models(
    sample: Sample, cut_tree: Callable[[int], Ints], ks: Ints, columns: Sequence[Ints]
) -> SearchResult:
    """Select by silhouette among the cuts that explain the associations of `columns`."""
    partitions, weights = [cut_tree(k) for k in ks.tolist()], sample.weights
    silhouettes = np.average(compute_silhouettes(sample.space, partitions, weights), 1, weights)
    gains = np.array([compute_latent_class_gain(columns, each, weights) for each in partitions])
    min_size = get_min_group_size(len(weights))
    has_groups = np.array([(np.bincount(each) >= min_size).sum() > 1 for each in partitions])
    is_supported = (gains > 0) & has_groups
    candidates = [
        Candidate("compact", int(ks[index]), partitions[index], np.ones(1), silhouettes[index])
        for index in np.lexsort((-silhouettes, ~has_groups, ~is_supported))
    ]
    best, scores = candidates[0], {each.k: each.score for each in candidates}
    structure: Structure = "weak"
    reason = f"The silhouette is {best.score:.2f}"
    if is_supported.any():
        structure = "clear" if best.score >= _MIN_CLEAR_SILHOUETTE else "weak"
        reason += ", the best of the cuts that explain how the columns are associated."
    elif has_groups.any() and has_associated_columns(columns, weights):
        reason += ". Some columns are associated, but the clusters explain little of that."
    else:
        structure = "none"
        reason = "A table of unrelated columns with the same categories divides about as well."
    return SearchResult(candidates, structure, reason, scores)


def prefer_numeric_clusters(
    categorical: SearchResult, numeric: SearchResult, columns: Sequence[Ints], weights: Floats
) -> SearchResult:
    """Return the clear clusters of the numeric columns if they explain the whole table better.

    An unrelated category otherwise hides them, because the cuts of the tree follow its levels.
    """
    if numeric.structure != "clear":
        return categorical
    cut, best = categorical.ranking[0], numeric.ranking[0]
    cut_gain, gain = (
        compute_latent_class_gain(columns, each.labels, weights) for each in (cut, best)
    )
    if cut_gain > 0 and (
        (best.k >= cut.k and categorical.structure == "clear") or cut_gain >= gain
    ):
        return categorical
    best = Candidate("compact", best.k, best.labels, best.significances, best.score)
    reason = f"The numeric columns define the clusters. {numeric.reason}"
    return numeric._replace(ranking=[best], reason=reason)


def _is_unimodal(sample: Sample, convex: ConvexSearch, evidence: float) -> bool:
    """Compare the best mixture with the unimodal models, given the score of the best candidate."""
    mixture_bic, margin = convex.best_mixture_bic, _MIN_BIC_MARGIN
    if evidence > _SUGGESTIVE_SCORE and mixture_bic > convex.normal_bic + _STRONG_BIC_MARGIN:
        margin = -_STRONG_BIC_MARGIN
    unimodal = fit_unimodal_models(sample.standardized_points, sample.weights)
    if mixture_bic >= unimodal.bic + margin:
        return False
    # Skewed clusters are a mixture only after the columns are transformed.
    return unimodal.copula_bic + convex.compute_copula_gain() < unimodal.bic + _STRONG_BIC_MARGIN


def _evaluate_unimodal_sample(
    sample: Sample, ranking: list[Candidate], scores: dict[int, float]
) -> SearchResult:
    """Report no clusters, unless the sample is small and its best partition is well separated."""
    unit_count, dimension = sample.points.shape
    labels = ranking[0].labels
    # In one dimension, the two halves of any distribution have a high silhouette.
    is_eligible = unit_count <= _MAX_SMALL_SAMPLE_UNITS and dimension > 1
    if is_eligible and np.bincount(labels).min() >= max(_MIN_SMALL_GROUP_UNITS, unit_count / 8):
        silhouettes = compute_silhouettes(sample.space, [labels], sample.weights)[0]
        silhouette = np.average(silhouettes, weights=sample.weights)
        if silhouette > _MIN_SMALL_SAMPLE_SILHOUETTE:
            reason = (
                f"The silhouette is {silhouette:.2f}, but {unit_count} units are too few to "
                "distinguish clusters from one skewed or elongated distribution."
            )
            return SearchResult(ranking, "weak", reason, scores)
    reason = "One unimodal distribution explains the data as well as any mixture does."
    return SearchResult(ranking, "none", reason, scores)


def _find_overlapping_mixture(
    sample: Sample, convex: ConvexSearch, candidates: list[Candidate]
) -> Candidate | None:
    """Return the mixture with the best BIC if its components are clusters, as opposed to tiles.

    Normal clusters that cross or overlap have no significant drop in density between them.
    """
    mixture = convex.find_normal_mixture(candidates)
    if mixture is None or convex.has_distinct_components(mixture.k):
        return mixture
    is_round = mixture.model != "elongated" and _is_low_dimensional(sample)
    return mixture if is_round and not _has_dense_boundaries(sample, mixture) else None


def _has_dense_boundaries(sample: Sample, candidate: Candidate) -> bool:
    sparsity = compute_boundary_sparsity(sample.neighbors, candidate.labels)
    return sparsity ** (sample.points.shape[1] / 2) < _MIN_SPARSITY


def _reduce_tiling_scores(sample: Sample, candidates: list[Candidate]) -> list[Candidate]:
    """Score as 0 each convex candidate that only tiles the clusters of a decisive density cut."""
    cuts = (each for each in candidates if each.model == "density")
    cut = max(cuts, key=lambda each: each.score, default=None)
    if cut is None or cut.score < _DECISIVE_SCORE or not _is_low_dimensional(sample):
        return candidates

    def is_tiling(candidate: Candidate) -> bool:
        if candidate.model == "density" or candidate.k <= cut.k or candidate.score < cut.score:
            return False
        return _has_dense_boundaries(sample, candidate)

    return [each._replace(score=0.0) if is_tiling(each) else each for each in candidates]


def _is_low_dimensional(sample: Sample) -> bool:
    return sample.points.shape[1] <= _MAX_GRAPH_DIMENSION


def _select_best_fit(convex: ConvexSearch, candidates: list[Candidate]) -> Candidate:
    """Return the best-fitting mixture among the near ties of the first candidate, if it differs."""
    best = candidates[0]
    ties = [
        each
        for each in candidates
        if each.mixture is not None and each.k == best.k and each.score > best.score - _TIE_MARGIN
    ]
    if best.model == "density" or not ties:
        return best
    mixture = max(ties, key=convex.get_bic)
    is_equivalent = compute_adjusted_rand(mixture.labels, best.labels) > _MIN_EQUIVALENT_RAND_INDEX
    return best if is_equivalent else mixture


def _select_distinct(candidates: list[Candidate]) -> list[Candidate]:
    """Keep the first candidate of each model and k."""
    first_by_key: dict[tuple[str, int], Candidate] = {}
    for candidate in candidates:
        first_by_key.setdefault((candidate.model, candidate.k), candidate)
    return list(first_by_key.values())


def _select_without_significance(
    sample: Sample, convex: ConvexSearch, candidates: list[Candidate], k: int
) -> Candidate:
    """Select between a convex candidate of `k` clusters and the best density cut.

    Normal clusters that overlap have no drop in density, so their score cannot decide. The BIC does
    if a mixture fits well, and otherwise the conductance.
    """
    options = [each for each in candidates if each.k == k and each.model != "density"]
    is_well_fitted = convex.is_well_fitted(k)
    cut = next((each for each in candidates if each.model == "density"), None)
    has_decisive_boundary = cut is not None and cut.significances.max() > _DECISIVE_SIGNIFICANCE
    if cut and has_decisive_boundary and not is_well_fitted and _is_low_dimensional(sample):
        return candidates[0] if candidates[0].score >= _DECISIVE_SCORE else cut
    if not options or (not is_well_fitted and candidates[0].score > 0):
        return candidates[0]

    def compute_candidate_conductance(candidate: Candidate) -> float:
        labels = complete_labels(sample.density_space, candidate.labels)
        return compute_conductance(sample.neighbors, labels)

    selected, mixtures = options[0], [each for each in options if each.mixture is not None]
    if mixtures:
        selected = max(mixtures, key=convex.get_bic)
        if convex.get_bic(selected) < convex.normal_bic and selected.significances.max() < 1:
            # The components fit noise, so k-means gives the more useful segments.
            selected = next((each for each in options if each.model == "compact"), selected)
        elif not is_well_fitted:
            selected = min(mixtures, key=compute_candidate_conductance)
    if cut is None or (mixtures and not _is_low_dimensional(sample)):
        return selected
    if is_well_fitted and convex.has_distinct_components(k):
        # Normal clusters that cross have a high conductance.
        return selected
    limit = compute_candidate_conductance(selected)
    if is_well_fitted and not convex.has_light_tails(selected):
        limit *= _DECISIVE_CONDUCTANCE_RATIO
    is_comparable = cut.k == k or cut is candidates[0]
    return cut if is_comparable and compute_candidate_conductance(cut) < limit else selected


def _describe_boundaries(significances: Floats) -> str:
    count, significant_count = len(significances), int((significances >= 1).sum())
    if significant_count == count:
        return "The density drops between the clusters by more than chance explains."
    if not significant_count:
        return "The density does not drop between the clusters by more than chance explains."
    return (
        f"The density drops by more than chance explains at {significant_count} of the {count} "
        "boundaries between the clusters."
    )
