"""`partita regions`."""

# Options are plain strings here: the library validates them, and suggests the closest choice.
# mypy: disable-error-code="arg-type"

from pathlib import Path
from typing import Annotated

from typer import Option

import partita
from partita.cli.options.bound import BoundOption, validate_bound_criterion
from partita.cli.options.data import (
    InputOptions,
    MatchByOption,
    MeasureOptions,
    WeightsOption,
    get_weights,
)
from partita.cli.options.output import OutputOptions
from partita.cli.options.problem import (
    CriterionOptions,
    SearchOptions,
    SizeConstraintOptions,
    UnitConstraintOptions,
)


def run_regions(
    source: InputOptions,
    measure: MeasureOptions,
    objective: CriterionOptions,
    size_constraints: SizeConstraintOptions,
    unit_constraints: UnitConstraintOptions,
    search: SearchOptions,
    output: OutputOptions,
    k: Annotated[
        int | None,
        Option(
            "-k", metavar="N", help="The number of regions. Without it, as many as --floor allows."
        ),
    ] = None,
    neighbors: Annotated[
        Path | None,
        Option(
            "--neighbors",
            "--neighbours",
            metavar="FILE",
            help="Pairs of neighbors, or a .gal, .gwt or Pajek .net file. For polygons, also queen "
            "(the default: they touch) or rook (they share a side).",
        ),
    ] = None,
    connected: Annotated[
        str,
        Option(metavar="KIND", help="For arcs: weak, single_center, strong, clique or trail."),
    ] = "weak",
    weights: WeightsOption = None,
    match_by: MatchByOption = None,
    bound: BoundOption = None,
) -> None:
    """Partition areas into regions that are connected and homogeneous."""
    criterion = objective.build_criterion()
    validate_bound_criterion(bound, criterion)
    units = source.read_dataset(reserved_columns=[weights, *size_constraints.summed_columns])
    output.check_capacity(units)
    clustering = partita.regions(
        units,
        k,
        str(neighbors) if str(neighbors) in ("queen", "rook") else neighbors,
        criterion,
        weights=get_weights(units, weights),
        constraints=[
            *size_constraints.build_constraints(),
            *unit_constraints.read_constraints(units),
        ],
        kind=connected,
        match_by=match_by,
        **search.keywords,
        **measure.keywords,
    )
    output.write_result(clustering if bound is None else clustering.compute_bound(bound))
