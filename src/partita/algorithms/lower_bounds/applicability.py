"""Which problems have a lower bound."""

from partita.algorithms.kmeans.applicability import is_dense_kmeans
from partita.problems.problem import Problem
from partita.runtime.errors import InputError

BOUNDED_CRITERIA = "sum_of_squares", "generalized_ward"


def validate_bounded_criterion(name: str) -> None:
    """Raise `InputError` unless the criterion `name` has a lower bound."""
    if name not in BOUNDED_CRITERIA:
        raise InputError(
            f"A lower bound is available for the criteria {' and '.join(BOUNDED_CRITERIA)}, not "
            f"{name}. For that one, use method='exact' (--method exact) with a time limit."
        )


def supports_lower_bound(problem: Problem) -> bool:
    """Return whether the criterion is generalized Ward, or the sum of squares of complete rows."""
    if problem.criterion.matches_cost("generalized_ward", "sum"):
        return True
    return problem.is_sparse or is_dense_kmeans(problem)
