"""One call as an op's oracle sees it, with the errors that the number formats permit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from bench.lazy import torch
from bench.model.cases import Shape
from bench.model.departures import Departures, is_on
from bench.model.errors import UsageError
from bench.numerics.formats import Format, all_at_most, unbounded_above
from bench.ops.checks import Exact, Expected, Key, Scattered, Unchanged


@dataclass(frozen=True)
class Problem:
    inputs: dict[str, torch.Tensor]
    """Each argument, stacked by group rank: in fp64, or as int64 or bool if that is its nature."""
    params: dict[str, Any]
    rank: int
    ranks: int
    format: Format
    departures: Departures
    whole_numbers: bool
    shape: Shape = ()
    """The sample's, or that of the slice of it which this is."""
    may_flush: bool = False
    """Arithmetic may flush float32 and bfloat16 subnormals, as vendors' compilers make it."""
    outputs: dict[str, torch.Tensor] = field(default_factory=dict)
    pools: dict[str, Callable[[Key], torch.Tensor]] = field(default_factory=dict)
    """Readers of this rank's `indexed` arguments, which are not among the `inputs`."""
    starts: dict[str, int] = field(default_factory=dict)

    def own(self, name: str) -> torch.Tensor:
        """This rank's argument."""
        return self.pools[name](()) if name in self.pools else self.inputs[name][self.rank]

    def take(self, name: str, key: Key) -> torch.Tensor:
        """`own(name)[key]`. Of an `indexed` argument, no more than that is ever held in fp64."""
        return self.pools[name](key) if name in self.pools else self.own(name)[key]

    def start(self, dim: str) -> int:
        """Where along this dimension the slice begins."""
        return self.starts.get(dim, 0)

    def actual(self, name: str) -> torch.Tensor:
        """What the provider gave for an output that another one `depends_on`."""
        if name not in self.outputs:
            raise UsageError(f"no output declares depends_on={name!r}, so the oracle cannot see it")
        return self.outputs[name]

    def rounding(self, values: torch.Tensor, number: Format | None = None) -> torch.Tensor:
        """The error of one permitted rounding; infinite where it may overflow."""
        number = number or self.format
        error = number.half_step(values)
        below_top_binade = all_at_most(error, number.max * number.unit / 2)
        if self.truncates(number):
            error *= 2
        if self.flushes(number):
            error.masked_fill_(values.abs() < 2 * number.tiny, number.tiny)
        return error if below_top_binade else unbounded_above(error, values.abs(), number.max)

    def rounding_of(self, intermediate: str, values: torch.Tensor) -> torch.Tensor | float:
        """The error of one of the op's `intermediates`: none, unless the provider rounds it."""
        return self.rounding(values) if intermediate in self.departures.rounds else 0.0

    def truncates(self, number: Format | None = None) -> bool:
        return is_on(self.departures.truncates, (number or self.format).name)

    def flushes(self, number: Format | None = None) -> bool:
        """Whether arithmetic may read and write this format's subnormals as zero."""
        name = (number or self.format).name
        by_default = self.may_flush and name in ("float32", "bfloat16")
        return by_default or is_on(self.departures.flush_subnormals, name)

    def matmuls_flush(self) -> bool:
        return self.flushes() or is_on(self.departures.matmul_flushes, self.format.name)

    def underflow(self, number: Format) -> float:
        return number.tiny if self.flushes(number) else number.underflow

    def rounded(self, value: torch.Tensor, slack: torch.Tensor) -> Expected:
        """An output that is within `slack` of `value` before its last rounding."""
        bound = self.rounding(value.abs() + slack).add_(slack)
        if self.flushes():
            may_vanish = value.abs() - slack < self.format.tiny
            bound = torch.where(may_vanish, torch.maximum(bound, value.abs()), bound)
        return Expected(value, bound, self.format.name)

    def flushed(self, values: torch.Tensor) -> torch.Tensor:
        """How far an input is from what arithmetic that flushes subnormals reads."""
        size = values.abs()
        return size.masked_fill_(size >= (self.format.tiny if self.flushes() else 0), 0)

    def copied(self, value: torch.Tensor) -> Exact:
        """An output that only moves its input. It flushes nothing unless that is declared."""
        bound, number = torch.zeros_like(value), self.format
        if is_on(self.departures.flush_subnormals, number.name):
            bound.masked_fill_(value.abs() < number.tiny, number.tiny)
        return Exact(value, bound, number.name)

    def written(self, name: str, where: torch.Tensor, expected: Expected) -> Expected:
        """The buffer `name`: as `expected` where the mask is set, and elsewhere as it was."""
        return Unchanged.except_at(where, expected, self.copied(self.own(name)))

    def written_at(self, name: str, key: Key, expected: Expected) -> Expected:
        """The buffer `name`: its entries `key` as `expected`, and the others as they were."""
        return Scattered(expected.value, expected.bound, expected.dtype, key=key, inside=expected)
