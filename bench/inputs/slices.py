"""Divides a large call into slices that the oracle can hold, as far as its op declares any."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from bench.lazy import torch
from bench.model.cases import Sample
from bench.numerics.encodings import Encoding
from bench.ops import Op, Slicing
from bench.ops.contract import round_up
from bench.ops.slicing import Cut
from bench.ops.tensors import Sizes, size_of

READS_PER_ELEMENT = 8
"""An oracle reads this many weights in the time that it judges one element."""
LEAST_GAIN = 0.9
"""A call is cut finer only if that leaves at most this share of what the oracle holds."""


@dataclass(frozen=True)
class Slice:
    """A range of some dimensions of a call. With no ranges, it is the whole call."""

    op: Op
    whole: Sample
    ranges: dict[Slicing, range] = field(default_factory=dict)

    @classmethod
    def over(cls, op: Op, sample: Sample, slicings: Sequence[Slicing]) -> Slice:
        sizes = op.sizes(sample)
        return cls(op, sample, {each: range(each.extent(sizes)) for each in slicings})

    @cached_property
    def _sizes(self) -> Sizes:
        return self.op.sizes(self.whole)

    @property
    def sample(self) -> Sample:
        """Of this slice, as a call of its own."""
        sample = self.whole
        for slicing, part in self.ranges.items():
            sample = self.op.resized(sample, slicing.dim, len(part))
        return sample

    @property
    def starts(self) -> dict[str, int]:
        return {slicing.dim: part.start for slicing, part in self.ranges.items()}

    @cached_property
    def cost(self) -> int:
        """About how many elements the oracle is given and makes, for each rank."""
        op, sample = self.op, self.sample
        given = [a.shape for n, a in op.arguments(sample).items() if not op.signature[n].indexed]
        return sum(map(math.prod, given)) + op.oracle_elements(sample)

    @property
    def effort(self) -> int:
        """Its time, in the unit of `cost`."""
        return self.cost + self.op.oracle_reads(self.sample) // READS_PER_ELEMENT

    def __str__(self) -> str:
        """Empty for the whole call."""
        return " and ".join(
            f"{slicing.dim} {part.start} to {part.stop - 1} of {slicing.extent(self._sizes)}"
            for slicing, part in self.ranges.items()
            if len(part) < slicing.extent(self._sizes)
        )

    def input_cuts(self, name: str) -> list[Cut]:
        return [
            cut
            for slicing, part in self.ranges.items()
            if name not in slicing.whole.split()
            for cut in slicing.cuts(self.op.axes_of_argument(name), self._sizes, part)
        ]

    def output_cuts(self, name: str) -> list[Cut]:
        if not self.ranges:
            return []
        if name in self.op.buffers:
            return self.input_cuts(name)
        axes = self.op.axes_of(name)
        return [c for s, part in self.ranges.items() for c in s.cuts(axes, self._sizes, part)]

    def halves(self) -> list[Slice]:
        """Along the dimension where that saves most; none if this is as thin as a slice can be."""
        options = (self._in_steps_of(slicing, self._half(slicing)) for slicing in self.ranges)
        return min(
            (each for each in options if len(each) > 1), key=lambda each: each[0].cost, default=[]
        )

    def first_within(self, cost: int) -> Slice:
        """The leading part that costs at most this, or as little as it can."""
        first = self
        while first.cost > cost and (halves := first.halves()):
            if halves[0].cost > LEAST_GAIN * first.cost:
                break
            first = halves[0]
        return first

    def divided(self, cost: int) -> list[Slice]:
        slices = [self]
        for slicing, part in self.first_within(cost).ranges.items():
            slices = [piece for each in slices for piece in each._in_steps_of(slicing, len(part))]
        return slices

    def _half(self, slicing: Slicing) -> int:
        return round_up(-(-len(self.ranges[slicing]) // 2), size_of(slicing.step, self._sizes))

    def _in_steps_of(self, slicing: Slicing, length: int) -> list[Slice]:
        part = self.ranges[slicing]
        parts = [part[start : start + length] for start in range(0, len(part), max(length, 1))]
        return [replace(self, ranges=self.ranges | {slicing: each}) for each in parts or [part]]


def narrowed(
    tensor: torch.Tensor, cuts: Sequence[Cut], stored_as: Encoding | None = None
) -> torch.Tensor:
    for axis, start, stop in cuts:
        packing = stored_as.per_element if stored_as and axis == -1 else 1
        tensor = tensor.narrow(axis, start // packing, (stop - start) // packing)
    return tensor


def usable_slicings(op: Op, sample: Sample) -> list[Slicing]:
    """Those whose first slice has just the tensors of a call of that size."""
    return [each for each in op.slicings_of(sample) if cuts_cleanly(op, sample, each)]


def cuts_cleanly(op: Op, sample: Sample, slicing: Slicing) -> bool:
    sizes = op.sizes(sample)
    step = size_of(slicing.step, sizes)
    if slicing.extent(sizes) <= step:
        return False
    first = Slice(op, sample, {slicing: range(step)})
    smaller = op.arguments(first.sample)
    for name, argument in op.arguments(sample).items():
        shape = list(argument.shape)
        for cut in first.input_cuts(name):
            shape[cut.axis] = cut.stop
        exempt = op.signature[name].indexed or name in slicing.whole.split()
        if not exempt and tuple(shape) != smaller[name].shape:
            return False
    return all(first.output_cuts(name) or each.indexed for name, each in op.results.items())
