"""Makes a failure smaller while it stays the same failure, and finds out what it depends on."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bench.inputs.payloads import shapes_on_rank
from bench.inputs.sequences import steps
from bench.model.cases import Case, Sample
from bench.ops import OPS
from bench.repro.rules import rule_for, sizes_to_probe
from bench.runner.supervisor.batches import SeededCase

SEEDS_PER_CANDIDATE = 3
"""Any change draws other values, and a small input may miss the fault by luck."""

Fails = Callable[[Sequence[SeededCase], bool], bool | None]
"""True for the same failure, False for a pass, and None for anything else.

Its second argument is True if the runs will be kept when they fail, which is worth a closer check.
"""
Fit = Callable[[Case], Case | None]
"""The nearest valid case, if there is one."""


def usual_parameters(case: Case) -> dict[str, Any]:
    op = OPS[case.op]
    return op.parameters(op.upstream()[0]) if op.params else {}


def axis_names(case: Case) -> list[str]:
    """For each axis of the shape, its length in words."""
    op, count = OPS[case.op], len(case.sample.shape)
    if len(op.dims) <= 2:
        return [*(f"the length of axis {axis}" for axis in range(count - 1)), "the length"]
    sizes = op.sizes(case.sample)
    dims = [dim.name for dim in op.dims for _ in range(len(sizes[dim.name]) if dim.axes else 1)]
    return [f"the length of axis {axis} ({dim})" for axis, dim in enumerate(dims)]


def elements(case: Case) -> int:
    """In the tensors that one rank is given."""
    return sum(map(math.prod, shapes_on_rank(case, case.sample).values()))


def _with(case: Case, **traits: object) -> Case:
    return replace(case, sample=replace(case.sample, **traits))  # type: ignore[arg-type]


def _plainer(case: Case, usual: Mapping[str, Any]) -> Iterator[tuple[str, list[Case]]]:
    """Each trait that is not plain, in words, with the plainer cases to try."""
    sample = case.sample
    if case.mode != "eager":
        modes = [
            "eager",
            *(["compile"] if case.mode in ("compile-dynamic", "reduce-overhead") else []),
        ]
        yield f"the mode {case.mode}", [replace(case, mode=mode) for mode in modes]
    if (count := len(steps(case))) > 1:
        shorter = [_with(case, sequence=name, calls=0) for name in ("once", "twice")]
        shorter += [_with(case, calls=calls) for calls in _smaller_sizes(count)]
        yield f"a sequence of {count} calls", [c for c in shorter if len(steps(c)) < count]
    if sample.split:
        yield "a process group that is not the world", [_with(case, split="")]
    if case.world_size > 1:
        step = 2 if sample.split else 1
        sizes = range(step, case.world_size, step)
        yield f"{case.world_size} ranks", [replace(case, world_size=size) for size in sizes]
    for name, layout in sample.layouts.items():
        others = {other: view for other, view in sample.layouts.items() if other != name}
        yield f"{name} being a {layout} view", [_with(case, layouts=others)]
    for name, value in sample.params.items():
        if name in usual and value != usual[name]:
            yield f"{name} being {value}", [_with(case, params=sample.params | {name: usual[name]})]
    if sample.values != "normal":
        yield f"the values '{sample.values}'", [_with(case, values="normal", aim="")]


def _smaller_sizes(size: int) -> list[int]:
    edges = {(1 << bits) + step for bits in range(size.bit_length()) for step in (-1, 0, 1)}
    near = {size // 2, size - 1, size % 128, size % 32, 5, 6, 12, 24, 48, 96}
    return sorted(n for n in edges | near if 0 < n < size)


class Shrinker:
    def __init__(
        self,
        runs: Sequence[SeededCase],
        fails: Fails,
        fitted: Fit,
        seconds: float,
        usual: Mapping[str, Any],
    ) -> None:
        self.trail = [list(runs)]
        """Every version that failed, from the first to the smallest."""
        self._fails, self._fitted, self._usual = fails, fitted, usual
        self._deadline = time.monotonic() + seconds
        self._known: dict[tuple[str, int], bool | None] = {}

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    @property
    def _case(self) -> Case:
        return self.trail[-1][-1][0]

    def shrink(self) -> None:
        self._shorten_history()
        for seeds in (1, SEEDS_PER_CANDIDATE):
            while self._make_plainer(seeds) or self._make_smaller(seeds):
                pass

    def _shorten_history(self) -> None:
        chunk = len(self.trail[-1]) // 2
        while chunk and not self.out_of_time:
            start = 0
            while start < len(self.trail[-1]) - 1 and not self.out_of_time:
                *earlier, last = self.trail[-1]
                shorter = [*earlier[:start], *earlier[start + chunk :], last]
                if self._fails(shorter, True):
                    self.trail.append(shorter)
                else:
                    start += chunk
            chunk //= 2
        self._known.clear()

    def _outcome(self, case: Case, seed: int, to_keep: bool = False) -> bool | None:
        earlier = self.trail[-1][:-1]
        if (case.id, seed) not in self._known:
            if self.out_of_time or any(c.world_size != case.world_size for c, _ in earlier):
                return None
            self._known[case.id, seed] = self._fails([*earlier, (case, seed)], to_keep)
        return self._known[case.id, seed]

    def _accept(self, case: Case, seeds: int) -> bool:
        *earlier, (_, first_seed) = self.trail[-1]
        for seed in range(first_seed, first_seed + seeds):
            outcome = self._outcome(case, seed, to_keep=True)
            if outcome:
                self.trail.append([*earlier, (case, seed)])
            if outcome is not False:
                return bool(outcome)
        return False

    def _make_plainer(self, seeds: int) -> bool:
        options = [
            self._fitted(case) for _, cases in _plainer(self._case, self._usual) for case in cases
        ]
        sample = self._case.sample
        if (sample.tiled or sample.spliced) and max(
            math.prod(sample.shape), elements(self._case)
        ) <= 1 << 17:
            options.append(_with(self._case, tiled=False, spliced=False))
        # Fitting may lead back to an earlier version.
        earlier = {runs[-1][0].id for runs in self.trail}
        return any(
            case and case.id not in earlier and self._accept(case, seeds) for case in options
        )

    def _resized(self, sample: Sample) -> Case | None:
        return self._fitted(replace(self._case, sample=sample))

    def _make_smaller(self, seeds: int) -> bool:
        start = self._case
        for axis in range(len(start.sample.shape)):
            sample = self._case.sample
            for size in _smaller_sizes(sample.shape[axis]):
                case = self._resized(sample.resized(axis, size))
                if (
                    case
                    and math.prod(case.sample.shape) < math.prod(sample.shape)
                    and self._accept(case, seeds)
                ):
                    break
        return self._case is not start

    def needs(self, names_of: Callable[[Case], list[str]] = axis_names) -> list[str]:
        """What the smallest version depends on. Only what was seen to pass without is listed."""
        *earlier, (case, seed) = self.trail[-1]
        found = [f"only after {len(earlier)} earlier case(s) on the same ranks"] if earlier else []
        for trait, options in _plainer(case, self._usual):
            plainer = self._fitted(options[-1]) if options else None
            if plainer and self._outcome(plainer, seed) is False:
                found.append(f"only with {trait}")
        shape, names = case.sample.shape, names_of(case)
        for axis in reversed(range(len(shape))):
            outcomes = {shape[axis]: True}
            for size in sizes_to_probe(shape[axis]):
                probe = self._resized(case.sample.resized(axis, size))
                most = max(2 * math.prod(shape), 1 << 20)
                if not probe or math.prod(probe.sample.shape) > most:
                    continue
                if (outcome := self._outcome(probe, seed)) is not None:
                    outcomes.setdefault(probe.sample.shape[axis], outcome)
            if self.out_of_time:  # Some rule or other would fit the few sizes that were tried.
                break
            if (rule := rule_for(outcomes)) and not any(n.endswith(rule) for n in found):
                found.append(f"only when {names[axis]} {rule}")
        return found
