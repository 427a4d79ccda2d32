"""Thins `full` for a device that compiles every distinct shape, so that it fits a night."""

import zlib
from collections.abc import Hashable, Iterable, Sequence

from bench.inputs.sequences import steps
from bench.model.cases import Case, Cell

GRAPHS_PER_OP = 270
"""At 5 s each, the built-in providers then compile for less than five hours."""


def graphs(cell: Cell) -> set[Hashable]:
    """What is compiled for a cell. Values are data, so they do not count."""
    dtype, mode, size, sample = cell
    fixed = (dtype, size, sample.shape, repr(sample.params), repr(sample.layouts), sample.split)
    calls = steps(Case("", "", dtype, mode, size, sample))
    return {(*fixed, "eager" if call.eager else mode, call.extra_rows) for call in calls}


def kind(cell: Cell) -> Hashable:
    """What a cell tests, apart from its dtype, its ranks and its exact sizes."""
    _, mode, _, sample = cell
    traits = (sample.values, sample.aim, repr(sample.layouts), sample.tiled, sample.split)
    return (mode, sample.sequence, 0 in sample.shape, *traits)


def within_budget(needed: Sequence[Cell], by_probe: Iterable[Sequence[Cell]]) -> list[Cell]:
    """The needed cells, one of each kind, and then of each probe in turn what the budget allows."""
    turns = [
        (turn, _shuffled(cell), cell)
        for cells in by_probe
        # One rank tests no collective, so it is a probe's last choice.
        for turn, cell in enumerate(sorted(cells, key=lambda c: (c[2] == 1, _shuffled(c))))
    ]
    candidates = [cell for *_, cell in sorted(turns, key=lambda each: each[:2])]
    first_of_each_kind = {kind(cell): cell for cell in reversed(candidates)}
    compiled = set().union(*map(graphs, [*needed, *first_of_each_kind.values()]))
    for cell in candidates:
        if len(compiled) + len(new := graphs(cell) - compiled) <= GRAPHS_PER_OP:
            compiled |= new
    return [*needed, *(cell for *_, cell in turns if graphs(cell) <= compiled)]


def _shuffled(cell: Cell) -> int:
    dtype, mode, size, sample = cell
    return zlib.crc32(f"{dtype}/{mode}/{size}/{sample.name}".encode())
