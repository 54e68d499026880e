"""The option that adds a lower bound to a command's clustering."""

from typing import Annotated

from typer import BadParameter, Option

lazy from partita.algorithms.lower_bounds.applicability import validate_bounded_criterion
lazy from partita.problems.objectives.registry import as_criterion


def validate_bound_criterion(seconds: float | None, criterion: object) -> None:
    """Reject `--bound` for a given `criterion` that has none, before the search starts."""
    if seconds is not None and criterion is not None:
        validate_bounded_criterion(as_criterion(criterion).name)


def _validate_seconds(seconds: float | None) -> float | None:
    if seconds is not None and not seconds > 0:
        raise BadParameter(f"expected a number of seconds above 0, not {seconds:g}.")
    return seconds


BoundOption = Annotated[
    float | None,
    Option(
        metavar="SECONDS",
        help="Spend up to this time on a lower bound, for sum_of_squares or generalized_ward.",
        callback=_validate_seconds,
    ),
]
