"""The part of `full` that has each class of one trait together with each class of every other.

It is a greedy covering array. A class that can hide a fault, such as a size of 1, covers only the
pairs of which it is a member. Unusual parameters and views may take another path through a kernel,
so the other pairs are covered without them.
"""

import math
import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, combinations, repeat
from typing import Any

from bench.inputs.payloads import patterned
from bench.model.cases import DTYPES, Cell, Sample
from bench.ops import Dim, Integer, Op, Real
from bench.planning.domains import nearest
from bench.planning.space import AXES, VARIANT, Space, space_of, work
from bench.planning.validity import takes_layout

SIZE_CLASSES = (
    *((1,), (3, 5, 7), (33, 63), (257, 300), (1031, 2050), (8195, 9001)),
    *((8, 16), (24, 72, 200), (2880, 4104)),
    *((64, 128), (512, 1024), (4096, 7168), (16384, 32768)),
)
"""Ragged sizes, whole vectors and whole tiles. The members of a class take turns."""
NUMBER_CLASSES = ((1,), (2, 4, 8), (3, 6, 7), (16, 32), (24, 48), (64, 128, 256), (544, 1056))
VALUE_CLASSES = (("normal",), ("exact",), ("scales",), ("outlier", "spike"), ("comb",))
HIDING_VALUE_CLASSES = (("small", "faint"), ("large", "loud"), ("zeros",), ("nonfinite",))
LAYOUT_CLASSES = (("sliced",), ("offset", "padded"), ("transposed", "stepped"))
MOST_VIEWS = 2
"""In one case, since a kernel that refuses one view is then not tried with the others."""
MOST_WORK, FILLING_WORK = 3 << 20, 1 << 16
"""For the pair that a case is made for, and for the further pairs that it takes in."""
GRAPH_ODDS = 8

DTYPE, RANKS, VALUES, SEQUENCE = "the dtype", "the ranks", "the values", "the sequence"


@dataclass(frozen=True, eq=False)
class TraitClass:
    trait: str
    members: Sequence[Any]
    hides: bool = False
    unusual: bool = False
    shapes_sample: bool = False
    """It decides whether a sample is valid, and what it costs."""
    tensor: str = ""
    """If the trait is a layout."""


Trait = list[TraitClass]
Pair = frozenset[TraitClass]
Row = dict[str, Any]
"""A value for each trait."""


def _sized(
    name: str, classes: Sequence[Sequence[Any]], hiding: Sequence[Any] = (), unusual: bool = False
) -> Trait:
    return [
        TraitClass(name, each, each[0] in hiding, unusual, shapes_sample=True)
        for each in classes
        if each
    ]


def _within(classes: Sequence[Sequence[int]], span: range) -> list[list[int]]:
    return [[number for number in each if number in span] for each in classes]


def _seen_or_else(space: Space, name: str, classes: Sequence[Sequence[int]]) -> Trait:
    """The op's own values are the usual ones. They make a smaller class and a larger one."""
    seen = sorted(space.seen(name), key=lambda value: value or 0)
    usual = _sized(name, [seen[: len(seen) // 2], seen[len(seen) // 2 :]])
    others = [[n for n in each if n not in seen] for each in _within(classes, space.span(name))]
    return usual + _sized(name, others, unusual=True)


def _dimension_trait(space: Space, dim: Dim) -> Trait:
    if space.is_free(dim):
        return _sized(dim.name, _within(SIZE_CLASSES, space.span(dim.name)), hiding=[1])
    return _seen_or_else(space, dim.name, NUMBER_CLASSES)


def _parameter_trait(space: Space, name: str) -> Trait:
    declared = space.parameters[name]
    if not isinstance(declared, Integer):
        return _sized(name, [[value] for value in declared.every_value() or space.seen(name)[:4]])
    span = space.span(name)
    if span.stop - span.start <= 16:
        return _sized(name, [[number] for number in span])
    return _seen_or_else(space, name, NUMBER_CLASSES)


def _plain_traits(space: Space) -> list[Trait]:
    op = space.op
    traits = [_dimension_trait(space, dim) for dim in space.dims]
    traits += [_parameter_trait(space, k) for k, v in space.parameters.items() if v.default is ...]
    traits += [
        _sized(AXES, [space.axes[:1], space.axes[1:]]),
        _sized(VARIANT, [[n] for n in space.variants[0]]),
        _sized(RANKS, [[1], [2], [3], [4]] if op.distributed else [], hiding=[1]),
        [TraitClass(DTYPE, [n]) for n in range(len(DTYPES))],
        _sized(SEQUENCE, [[""], ["twice"]]),
    ]
    if patterned(op, op.upstream()[0]):
        plain = [TraitClass(VALUES, each) for each in VALUE_CLASSES]
        traits += [plain + [TraitClass(VALUES, each, hides=True) for each in HIDING_VALUE_CLASSES]]
    return [trait for trait in traits if len(trait) > 1]


def _layout_traits(op: Op, when: str = "") -> list[Trait]:
    return [
        [TraitClass(f"the layout of {name}", each, tensor=name) for each in LAYOUT_CLASSES]
        for name, tensor in op.signature.items()
        if tensor.when == when
    ]


def _optional_trait(space: Space, name: str) -> Trait:
    """Its values may be found only in corners, and its rows are its own in any case."""
    declared = space.parameters[name]
    classes = [each.members for each in _parameter_trait(space_of(space.op, steady=False), name)]
    used = [[value for value in each if value != declared.default] for each in classes]
    if isinstance(declared, Integer | Real):
        return _sized(name, [list(chain(*used))])
    return _sized(name, used)


def _pairs(ones: Sequence[Trait], others: Sequence[Trait]) -> list[Pair]:
    """Among `ones`, and between them and `others`."""
    traits = [*combinations(ones, 2), *((one, other) for one in ones for other in others)]
    return [frozenset((a, b)) for first, second in traits for a in first for b in second]


def _work_of_calls(space: Space) -> Callable[[Row], float]:
    """Many rows differ only in traits that leave the sample as it is, so each is costed once."""
    names = (*(dim.name for dim in space.dims), *space.parameters, AXES, VARIANT, RANKS)
    known: dict[Hashable, float] = {}

    def of_row(row: Row) -> float:
        if (key := tuple(map(row.get, names, repeat(...)))) not in known:
            sample = space.sample(row, row[RANKS])
            known[key] = work(space.op, sample, row[RANKS]) if sample else math.inf
        return known[key]

    return of_row


class _Cover:
    def __init__(
        self,
        space: Space,
        work_of_call: Callable[[Row], float],
        traits: Sequence[Trait],
        pairs: Sequence[Pair],
    ) -> None:
        self._work_of_call, self._traits = work_of_call, traits
        self._uncovered = dict.fromkeys(pairs)
        self._partners: dict[TraitClass, set[TraitClass]] = {c: set() for t in traits for c in t}
        for one, other in pairs:
            self._partners[one].add(other)
            self._partners[other].add(one)
        small = {
            dim.name: min(space.usual[dim.name], 4 if dim is space.rows else 32)
            if space.is_free(dim)
            else min(space.seen(dim.name))
            for dim in space.dims
        }
        self._smallest = {**space.usual, **small, RANKS: 2 if space.op.distributed else 1}
        self._turn = 0

    def rows(self) -> Iterator[Row]:
        while self._uncovered:
            self._turn += 1
            pair = next(iter(self._uncovered))
            self._mark_covered(*pair)
            in_turn = {each.trait: self._member(each) for each in pair}
            for members in (in_turn, {each.trait: each.members[0] for each in pair}):
                if (cost := self._work(row := self._smallest | members)) <= MOST_WORK:
                    yield self._filled(row, list(pair), max(cost, FILLING_WORK))
                    break

    def _member(self, trait_class: TraitClass) -> Any:
        turn = zlib.crc32(f"{self._turn}/{trait_class.trait}".encode()) >> 8
        return trait_class.members[turn % len(trait_class.members)]

    def _work(self, row: Row) -> float:
        return (2 if row.get(SEQUENCE) else 1) * self._work_of_call(row)

    def _filled(self, row: Row, chosen: list[TraitClass], most_work: float) -> Row:
        hiding = [each for each in chosen if each.hides]
        # Whatever is counted must be visible beside the class that hides.
        counted = list(chosen) if not hiding else hiding if len(hiding) == 1 else []
        start = self._turn % len(self._traits)
        for trait in (*self._traits[start:], *self._traits[:start]):
            if any(each in trait for each in chosen):
                continue
            if trait[0].tensor and sum(bool(each.tensor) for each in chosen) >= MOST_VIEWS:
                continue
            if best := self._best(trait, counted, row, most_work):
                for other in counted:
                    self._mark_covered(best, other)
                row, chosen = row | {best.trait: self._member(best)}, [*chosen, best]
                counted += [] if hiding else [best]
        return row

    def _best(
        self, trait: Trait, counted: Sequence[TraitClass], row: Row, most_work: float
    ) -> TraitClass | None:
        """The class that covers the most new pairs, of those that the row can afford."""
        too_large = math.inf
        for candidate in self._by_gain(trait, counted):
            member = self._member(candidate)
            if not candidate.shapes_sample or member == row.get(candidate.trait):
                return candidate
            size = member if isinstance(member, int) else 0
            if size < too_large:
                if (cost := self._work(row | {candidate.trait: member})) <= most_work:
                    return candidate
                if size > 0 and cost < math.inf:  # Work grows about as a size does.
                    too_large = size * min(2 * most_work / cost, 1)
        return None

    def _by_gain(self, trait: Trait, counted: Sequence[TraitClass]) -> list[TraitClass]:
        start = (zlib.crc32(f"{trait[0].trait}/{self._turn}".encode()) >> 8) % len(trait)
        gains = {
            each: len(self._partners[each].intersection(counted))
            for each in (*trait[start:], *trait[:start])
            if not each.hides
        }
        useful = (each for each, gain in gains.items() if gain or not each.tensor)
        return sorted(useful, key=gains.__getitem__, reverse=True)

    def _mark_covered(self, one: TraitClass, other: TraitClass) -> None:
        self._uncovered.pop(frozenset((one, other)), None)
        self._partners[one].discard(other)
        self._partners[other].discard(one)


@cache
def rows_of(op: Op) -> list[Row]:
    """An optional parameter or further variant has its own rows: adding one renames no case."""
    space = space_of(op)
    whole, layouts = _plain_traits(space), _layout_traits(op)
    plain = [[each for each in trait if not each.unusual] for trait in whole]
    names = [name for name, declared in space.parameters.items() if declared.default is not ...]
    optional = {name: trait for name in names if (trait := _optional_trait(space, name))}
    covers = [
        (plain, _pairs(plain, [])),
        (whole, [pair for pair in _pairs(whole, []) if any(each.unusual for each in pair)]),
        (plain + layouts, _pairs(layouts, plain)),
    ]
    for number in space.variants[1]:
        variant = _sized(VARIANT, [[number]])
        others = [trait for trait in plain if trait[0].trait != VARIANT]
        covers.append(([variant, *others], _pairs([variant], others)))
    for name, trait in optional.items():
        others = plain + _layout_traits(op, when=name)
        covers.append(([trait, *others], _pairs([trait], others)))
    for both in combinations(optional.values(), 2):
        covers.append(([*both, *plain], _pairs(both, [])))
    costs = _work_of_calls(space)
    return [row for traits, pairs in covers for row in _Cover(space, costs, traits, pairs).rows()]


def cells(op: Op, dtypes: Sequence[str], world_sizes: Sequence[int]) -> Iterator[Cell]:
    """Narrowing the selection moves a row to what is left."""
    for row in rows_of(op):
        size = max(world_sizes) if row[RANKS] == 4 else nearest(row[RANKS], world_sizes)
        if sample := _presented(op, row, size):
            dtype = dtypes[row.get(DTYPE, 0) % len(dtypes)]
            yield dtype, "eager", size, sample
            if zlib.crc32(sample.name.encode()) % GRAPH_ODDS == 0:
                yield dtype, "graph", size, sample


def _presented(op: Op, row: Row, ranks: int) -> Sample | None:
    if not (sample := space_of(op).sample(row, ranks)):
        return None
    asked = {name: row.get(f"the layout of {name}") for name in op.signature}
    layouts = {k: v for k, v in asked.items() if v and takes_layout(op, sample, k, v)}
    values, sequence = row.get(VALUES, "normal"), row.get(SEQUENCE, "")
    return replace(sample, values=values, layouts=layouts, sequence=sequence)
