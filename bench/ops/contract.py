"""What an op declares. Probes, modes and reports know an op only through this."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from bench.lazy import torch
from bench.model.cases import Sample, Shape
from bench.model.departures import Departures, is_on
from bench.model.errors import UsageError
from bench.ops.formats import Format
from bench.probes.bits import Bits

OPS: dict[str, Op] = {}


@dataclass(frozen=True)
class Argument:
    """A tensor argument, as the value patterns need to know it."""

    shape: Shape
    span: int = 16
    """How many neighbours along the last axis are reduced together."""
    sharded: bool = False
    """`shape` is the whole tensor's, and each rank gets a slice of the last axis."""


@dataclass(frozen=True)
class Problem:
    """One call as the oracle sees it."""

    inputs: dict[str, torch.Tensor]
    """Each argument in fp64, or int64 if it holds indices, stacked by group rank."""
    params: dict[str, Any]
    rank: int
    ranks: int
    format: Format
    departures: Departures
    whole_numbers: bool
    shape: Shape = ()
    """The sample's."""
    may_flush: bool = False
    """Arithmetic may flush float32 and bfloat16 subnormals, as vendors' compilers make it."""

    def own(self, name: str) -> torch.Tensor:
        """This rank's argument."""
        return self.inputs[name][self.rank]

    def rounding(self, values: torch.Tensor, number: Format | None = None) -> torch.Tensor:
        """The error of one permitted rounding; infinite where it may overflow."""
        number = number or self.format
        error = number.half_step(values)
        if self.truncates(number):
            error *= 2
        if self.flushes(number):
            error.masked_fill_(values.abs() < 2 * number.tiny, number.tiny)
        return error.masked_fill_(values.abs() > number.max, math.inf)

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
        bound = slack + self.rounding(value.abs() + slack)
        if self.flushes():
            may_vanish = value.abs() - slack < self.format.tiny
            bound = torch.where(may_vanish, torch.maximum(bound, value.abs()), bound)
        return Expected(value, bound, self.format.name)

    def flushed(self, values: torch.Tensor) -> torch.Tensor:
        """How far an input is from what arithmetic that flushes subnormals reads."""
        size = values.abs()
        return size.masked_fill_(size >= (self.format.tiny if self.flushes() else 0), 0)

    def copied(self, value: torch.Tensor) -> Expected:
        """An output that only moves its input. It flushes nothing unless that is declared."""
        bound, number = torch.zeros_like(value), self.format
        if is_on(self.departures.flush_subnormals, number.name):
            bound.masked_fill_(value.abs() < number.tiny, number.tiny)
        return Expected(value, bound, number.name, verbatim=True)


@dataclass(frozen=True)
class Expected:
    """One output: each element must be within `bound` of `value`."""

    value: torch.Tensor
    bound: torch.Tensor
    """Where it is not finite, or `value` is not and is no copy, the element is not judged."""
    dtype: str
    verbatim: bool = False
    """A copy: the sign of zero counts, and NaN must stay NaN."""
    any_positive: torch.Tensor | None = None
    """Elements that may be any positive finite number."""
    strides: Shape | None = None
    choices: torch.Tensor | None = None
    """For rows of distinct indices: along one more axis, those that each element may hold."""


class Setting(NamedTuple):
    """What an op's other arguments may depend on, besides the sample."""

    dtype: torch.dtype
    rows: int
    """The length of the first tensor, which changes within a sequence and may be symbolic."""
    rank: int
    ranks: int


class Op(ABC):
    """Subclassing with a `name` registers the op."""

    name: ClassVar[str]
    tensors: ClassVar[tuple[str, ...]] = ("x",)
    weights: ClassVar[tuple[str, ...]] = ()
    """The tensors that keep their shape when the number of rows changes."""
    dtypes: ClassVar[dict[str, str]] = {}
    """The tensors that do not have the case's dtype. Integer ones come from `arrange`."""
    outputs: ClassVar[tuple[str, ...]] = ("output",)
    intermediates: ClassVar[tuple[str, ...]] = ()
    """The values that a provider may declare to be rounded to the dtype; see `rounding_of`."""
    distributed: ClassVar[bool] = False
    """The last argument is a process group."""
    only_communicates: ClassVar[bool] = False
    same_on_all_ranks: ClassVar[bool] = False
    needs_fp8: ClassVar[bool] = False
    row_axis: ClassVar[int] = -2
    """Where a sample's shape holds the rows."""
    max_width: ClassVar[int] = 1 << 17
    compiled_samples: ClassVar[int] = 1
    """How many of the upstream samples are also compiled."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            if cls.name in OPS:
                raise UsageError(f"duplicate op {cls.name!r}")
            if not re.fullmatch(r"\w+", cls.name, re.ASCII):
                raise UsageError(f"op name {cls.name!r} may hold only letters, digits and '_'")
            for method in sorted(Op.__abstractmethods__):
                if getattr(cls, method) is getattr(Op, method):
                    raise UsageError(f"op {cls.name} does not define {method}()")
            OPS[cls.name] = cls()

    @abstractmethod
    def upstream(self) -> list[Sample]:
        """The inputs of the `upstream` suite."""

    @abstractmethod
    def expect(self, problem: Problem) -> tuple[Expected, ...]:
        """The fp64 oracle and its bounds, one entry per output."""

    def variants(self, extent: Shape) -> list[Sample]:
        """The ways to call the op on about `extent`, which is (rows..., width)."""
        return [Sample(extent, self.upstream()[0].params)]

    def corners(self) -> list[Sample]:
        """Inputs at limits that only this op has."""
        return []

    def model_shapes(self) -> list[Sample]:
        """The inputs of the `perf` suite."""
        return []

    def flops(self, sample: Sample, ranks: int) -> int:
        """Per rank, for an op that is bound by arithmetic."""
        return 0

    def bus_share(self, ranks: int) -> float:
        """The bytes that cross a rank's link for each byte of x, as nccl-tests counts them."""
        return 0.0

    def likely_departures(
        self, declared: Departures, outputs: Sequence[torch.Tensor]
    ) -> list[dict[str, Any]]:
        """This op's own departures that are tried as the explanation of a wrong result."""
        others = [name for name in self.intermediates if name not in declared.rounds]
        return [{"rounds": (*declared.rounds, name)} for name in others]

    def fit(self, sample: Sample, ranks: int) -> Sample:
        """The nearest sample, no smaller, that is valid for this many ranks."""
        return sample

    def arguments(self, sample: Sample) -> dict[str, Argument]:
        """The tensors, in call order. Unless overridden, a weight is one row."""
        return {
            name: Argument(sample.shape[-1:] if name in self.weights else sample.shape)
            for name in self.tensors
        }

    def holds_indices(self, name: str) -> bool:
        return self.dtypes.get(name, "").startswith("int")

    def arrange(
        self, sample: Sample, drawn: dict[str, torch.Tensor], bits: Bits
    ) -> dict[str, torch.Tensor]:
        """The index tensors, and replacements for `drawn` ones. All are stacked by group rank."""
        return {}

    def scalars(self, sample: Sample, setting: Setting) -> tuple[Any, ...]:
        """The arguments between the tensors and the process group. Dynamo traces this."""
        return tuple(sample.params.values())

    def keeps_rows_apart(self, sample: Sample) -> bool:
        """Whether output row i depends on input row i alone."""
        axes = len(self.arguments(sample)[self.tensors[0]].shape)
        return axes > 1 and sample.params.get("dim", -1) % axes != axes - 2


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def every_axis(shape: Shape, axes: int) -> list[Sample]:
    return [Sample(shape, {"dim": dim}) for dim in (*range(axes), *range(-axes, 0))]
