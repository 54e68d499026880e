"""`partita partition`."""

# Options are plain strings here: the library validates them, and suggests the closest choice.
# mypy: disable-error-code="arg-type"

from typing import Annotated, cast

from typer import Option

import partita
from partita.cli.options.bound import BoundOption, validate_bound_criterion
from partita.cli.options.data import InputOptions, MeasureOptions, WeightsOption, get_weights
from partita.cli.options.output import OutputOptions
from partita.cli.options.problem import (
    CriterionOptions,
    SearchOptions,
    SizeConstraintOptions,
    UnitConstraintOptions,
)


def run_partition(
    source: InputOptions,
    measure: MeasureOptions,
    objective: CriterionOptions,
    size_constraints: SizeConstraintOptions,
    unit_constraints: UnitConstraintOptions,
    search: SearchOptions,
    output: OutputOptions,
    k: Annotated[int | None, Option("-k", metavar="N", help="The number of clusters.")] = None,
    threshold: Annotated[
        float | None,
        Option(
            metavar="NUMBER",
            help="Instead of -k, for the methods threshold_components, threshold_coloring, "
            "threshold_cliques and sequential_leaders.",
        ),
    ] = None,
    weights: WeightsOption = None,
    bound: BoundOption = None,
) -> None:
    """Find the best partition into k clusters, by any criterion and under any constraints."""
    criterion = objective.build_criterion()
    validate_bound_criterion(bound, criterion)
    is_unconstrained = (size_constraints, unit_constraints, threshold) == (
        SizeConstraintOptions(),
        UnitConstraintOptions(),
        None,
    )
    allow_chunks = (
        is_unconstrained and bound is None and criterion in (None, "sum_of_squares", "medoid")
    )
    units = source.read_dataset(
        reserved_columns=[weights, *size_constraints.summed_columns], allow_chunks=allow_chunks
    )
    output.check_capacity(units)
    clustering = partita.partition(
        units,
        k,
        criterion,
        weights=get_weights(units, weights),
        constraints=[
            *size_constraints.build_constraints(),
            *unit_constraints.read_constraints(units),
        ],
        threshold=threshold,
        **search.keywords,
        **measure.keywords,
    )
    if bound is None:
        output.write_result(clustering)
    else:  # --bound disables reading in chunks.
        output.write_result(cast("partita.Clustering", clustering).compute_bound(bound))
