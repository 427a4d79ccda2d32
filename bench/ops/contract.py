"""What an op must and may define. Probes, modes and reports know an op only through this."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from bench.lazy import torch
from bench.model.cases import Case, Sample, Shape
from bench.model.departures import Departures
from bench.model.errors import UsageError, unknown
from bench.numerics.bits import Bits
from bench.ops.checks import Expected
from bench.ops.declaration import Declaration
from bench.ops.problem import Problem
from bench.ops.slicing import Slicing
from bench.ops.tensors import Sizes, Tensor
from bench.served import Model, Step

OPS: dict[str, Op] = {}


class CallContext(NamedTuple):
    """What an op's other arguments may depend on, besides the sample."""

    dtype: torch.dtype
    rows: int
    """The length of the first tensor, which changes within a sequence and may be symbolic."""
    rank: int
    ranks: int


class Op(Declaration, ABC):
    """Subclassing with a `name` registers the op.

    The simplest op only names its tensors and outputs, which then have the sample's shape. The
    more it declares, the more is derived: shapes, valid samples, variants, and tiling.
    """

    slicings: ClassVar[Sequence[Slicing]] = ()
    """The dimensions along which the oracle takes a large call in slices; else independent rows."""
    intermediates: ClassVar[tuple[str, ...]] = ()
    """The values that a provider may declare to be rounded to the dtype; see `rounding_of`."""
    distributed: ClassVar[bool] = False
    """The last argument is a process group."""
    only_communicates: ClassVar[bool] = False
    same_on_all_ranks: ClassVar[bool] = False
    max_width: ClassVar[int] = 1 << 17
    """Of the extents that the general probes ask for."""
    compiled_samples: ClassVar[int] = 1
    """How many of the upstream samples are also compiled."""
    leads_smoke: ClassVar[bool] = False
    """The smoke suite runs one op of each provider in every mode, and prefers this one."""
    model_budget: ClassVar[float] = 1
    """Its share of the time that the `models` suite has, against other ops'."""
    weight_formats: ClassVar[Collection[str]] = ()
    """Models whose checkpoints are quantised like this come first in the `models` suite."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls):
            if cls.name in OPS:
                raise UsageError(f"duplicate op {cls.name!r}")
            if not re.fullmatch(r"\w+", cls.name, re.ASCII):
                raise UsageError(f"op name {cls.name!r} may hold only letters, digits and '_'")
            for method in sorted(Op.__abstractmethods__):
                if getattr(cls, method) is getattr(Op, method):
                    raise UsageError(f"op {cls.name} does not define {method}()")
            op = cls()
            op._check_declaration()
            OPS[cls.name] = op

    @abstractmethod
    def upstream(self) -> list[Sample]:
        """The inputs of the `upstream` suite."""

    @abstractmethod
    def expect(self, problem: Problem) -> tuple[Expected, ...]:
        """The fp64 oracle and its bounds, for each returned output and then for each buffer."""

    def variants(self, extent: Shape) -> list[Sample]:
        """The ways to call the op on about `extent`, which is (rows..., width).

        The first gets every probe, and each other one a share. Adding one renames no case.
        """
        if self.rotation(extent) is not None:
            return []
        if not self.dims:
            return [Sample(extent, self.upstream()[0].params)]
        *rows, width = extent
        if not rows and self.rows_dim.axes is None:
            rows = [1]
        several = self.rows_dim.axes and len(rows) in self.rows_dim.axes
        stretched = {self.rows_dim.name: tuple(rows) if several else math.prod(rows)}
        stretched[self.dims[-1].name] = width
        found = (self._with_sizes(sample, stretched) for sample in self._each_way())
        return list({each.name: each for each in found if not self._too_large(each)}.values())

    def rotation(self, extent: Shape) -> list[Sample] | None:
        """In place of `variants`: ways that take turns, one to a probe, which is cheaper.

        A change to this list renames cases, so later ways go into `variants`.
        """
        return None

    def corners(self) -> list[Sample]:
        """Inputs at limits that only this op has."""
        return []

    def model_calls(self, model: Model, step: Step) -> Mapping[str, Sample]:
        """What one rank calls in this step, each under the name of its place in the model.

        The `models` and `perf` suites choose among these.
        """
        return {}

    def serves_checkpoint(self, model: Model, sample: Sample) -> bool:
        """Whether one of `model_calls` is made without converting the checkpoint's weights."""
        return not self.weight_formats or model.quantisation in self.weight_formats

    def model_shapes(self) -> list[Sample]:
        """Further inputs of the `perf` suite, which no model gives."""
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
        shape = [
            round_up(max(size, dim.least), dim.multiple_of)
            for size, dim in zip(sample.shape, self._dim_of_each_axis(sample), strict=False)
        ]
        return (
            replace(sample, shape=tuple(shape))
            if shape and tuple(shape) != sample.shape
            else sample
        )

    def arrange(
        self, sample: Sample, drawn: dict[str, torch.Tensor], bits: Bits
    ) -> dict[str, torch.Tensor]:
        """Tensors whose values the op sets itself, stored and stacked as the `drawn` ones are."""
        return {}

    def scalars(self, sample: Sample, context: CallContext) -> tuple[Any, ...]:
        """The arguments between the tensors and the process group. Dynamo traces this."""
        declared = self.params or {}
        return tuple(
            value
            for name, value in sample.params.items()
            if name not in declared or (declared[name].passed and not declared[name].feature)
        )

    def keywords(self, sample: Sample) -> dict[str, Any]:
        """The scalar arguments of the features that the sample uses."""
        declared = self.params or {}
        used = (name for name in self._not_default(sample) if declared[name].feature)
        return {name: sample.params[name] for name in used if declared[name].passed}

    @cached_property
    def features(self) -> list[str]:
        """What a provider may lack. An op that adds to these also overrides `features_of`."""
        return [name for name, each in (self.params or {}).items() if each.feature]

    def features_of(self, sample: Sample) -> list[str]:
        return [name for name in self._not_default(sample) if name in self.features]

    def oracle_elements(self, sample: Sample) -> int:
        """About how many elements the oracle holds in its largest tensor."""
        op = self.for_sample(sample)
        shapes = [a.shape for n, a in op.arguments(sample).items() if not op.signature[n].indexed]
        return max([*map(math.prod, shapes), largest_output(self, sample)])

    def oracle_reads(self, sample: Sample) -> int:
        """About how many elements of `indexed` arguments the oracle takes, a part at a time.

        They cost time and no memory, so they decide where it runs, but not how it is sliced.
        """
        return 0

    def slicings_of(self, sample: Sample) -> Sequence[Slicing]:
        if self.slicings or not (self.dims and self.keeps_rows_apart(sample)):
            return self.slicings
        return [Slicing(self.rows_dim.name)]

    def keeps_rows_apart(self, sample: Sample) -> bool | None:
        """Whether output row i depends on input row i alone. None leaves it to a trial run."""
        if self.for_sample(sample).buffers or self.seen_by_oracle:
            return False
        if not self.dims:
            return None
        return self.rows_dim.independent and self.rows_dim in self._dim_of_each_axis(sample)

    @property
    def built_in(self) -> bool:
        return type(self).__module__.startswith("bench.")

    def _with_sizes(self, sample: Sample, changes: Sizes) -> Sample:
        sizes = {**self.sizes(sample), **changes}
        shape = Tensor(" ".join(dim.name for dim in self.dims)).shape(sizes)
        return Sample(shape, sample.params)

    def _each_way(self) -> Iterator[Sample]:
        """The upstream samples, and the first again with each word or flag that they lack."""
        samples = self.upstream()
        yield from samples
        for name, declared in (self.params or {}).items():
            seen = [self.parameters(sample)[name] for sample in samples]
            for value in declared.every_value():
                if value not in seen:
                    yield replace(samples[0], params=samples[0].params | {name: value})

    def _check_declaration(self) -> None:
        super()._check_declaration()
        for name in {each.dim for each in self.slicings} - {dim.name for dim in self.dims}:
            known = [dim.name for dim in self.dims]
            raise UsageError(f"op {self.name}, in `slicings`: {unknown('dimension', name, known)}")
        if self.dims or self.params is not None:
            for sample in self.upstream():
                self.arguments(sample)
                self.uses_fp8(sample)


def largest_output(op: Op, sample: Sample) -> int:
    """In elements, of those that declare their axes and are no pool."""
    shapes, sizes = [], op.sizes(sample)
    for output in op.for_sample(sample).results.values():
        with suppress(UsageError):  # An output's axes may name what only the oracle knows.
            shapes += [] if output.indexed else [output.shape(sizes)]
    return max(map(math.prod, shapes), default=1)


def op_of(case: Case) -> Op:
    """The op with just the tensors and outputs that this case has."""
    return OPS[case.op].for_sample(case.sample)


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
