"""An op's dimensions, parameters and tensors, and the shapes and roles that follow from them."""

from __future__ import annotations

import copy
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import is_
from typing import Any, ClassVar, Self

from bench.model.cases import Sample, Shape
from bench.model.errors import UsageError, unknown
from bench.numerics.encodings import ENCODINGS, Encoding
from bench.numerics.formats import FP8
from bench.ops.parameters import Parameter
from bench.ops.tensors import Dim, Index, Input, Output, Sizes, Tensor, Weight, size_of


@dataclass(frozen=True)
class Argument:
    """A tensor argument, as the value patterns need to know it."""

    shape: Shape
    span: int = 16
    """How many neighbours along the last axis are reduced together."""
    sharded: bool = False
    """`shape` is the whole tensor's, and each rank gets a slice of the last axis."""


class Declaration:
    """The part of an `Op` that is data."""

    name: ClassVar[str]
    dims: ClassVar[Sequence[Dim]] = ()
    """The axes of a sample's shape."""
    params: ClassVar[Mapping[str, Parameter] | None] = None
    """In call order. If None, a sample's parameters are passed on as they are."""
    tensors: ClassVar[Collection[str]] = ("x",)
    """In call order: names, or a mapping from each name to its declaration."""
    weights: ClassVar[Collection[str]] = ()
    """Of tensors that are only named, those that are one row, and that no provider may change."""
    dtypes: ClassVar[Mapping[str, str]] = {}
    """Of tensors that are only named, the encodings. Signed integers are indices."""
    outputs: ClassVar[Collection[str]] = ("output",)
    """What the call returns: names, or a mapping from each name to an `Output`."""
    needs_fp8: ClassVar[bool] = False

    _defaults: ClassVar[dict[str, Any]]
    _of_several_axes: ClassVar[Dim | None]
    _last_arguments: tuple[Sample | None, dict[str, Argument]] = (None, {})
    """Whoever checks or costs a sample asks for them several times in a row."""

    def __init_subclass__(cls) -> None:
        # Dynamo may trace `sizes`, and could not trace a cached property.
        cls._defaults = {name: declared.default for name, declared in (cls.params or {}).items()}
        cls._of_several_axes = next((dim for dim in cls.dims if dim.axes), None)

    def sizes(self, sample: Sample) -> Sizes:
        """What the tensors' axes can name. An op may add sizes that it derives."""
        sizes, dims = self.parameters(sample), self._dim_of_each_axis(sample)
        if self._of_several_axes:
            sizes[self._of_several_axes.name] = ()
        for size, dim in zip(sample.shape, dims, strict=False):
            sizes[dim.name] = (*sizes[dim.name], size) if dim.axes else size
        return sizes

    def arguments(self, sample: Sample) -> dict[str, Argument]:
        """The tensors, in call order."""
        last, found = self._last_arguments
        if last is not sample:
            sizes, found = self.sizes(sample), {}
            for name, tensor in self.for_sample(sample).signature.items():
                usual = sample.shape[-1:] if isinstance(tensor, Weight) else sample.shape
                shape = usual if tensor.axes is None else tensor.shape(sizes)
                found[name] = Argument(shape, size_of(tensor.span, sizes), tensor.sharded)
            self._last_arguments = sample, found
        return dict(found)

    # What follows from the declaration.

    def for_sample(self, sample: Sample) -> Self:
        """This op without the optional tensors and outputs that the sample does not use."""
        if not self._conditions:
            return self
        met = frozenset(self._conditions.intersection(self._not_default(sample)))
        if met not in self._narrowed:
            whole, narrowed = type(self)(), copy.copy(self)
            for group in ("signature", "buffers", "results"):
                tensors = getattr(whole, group).items()
                vars(narrowed)[group] = {k: v for k, v in tensors if not v.when or v.when in met}
            self._narrowed[met] = narrowed
        return self._narrowed[met]

    @cached_property
    def _conditions(self) -> set[str]:
        return {each.when for each in (self.signature | self.results).values() if each.when}

    @cached_property
    def _narrowed(self) -> dict[frozenset[str], Self]:
        return {}

    def _not_default(self, sample: Sample) -> list[str]:
        declared = self.params or {}
        return [k for k, v in sample.params.items() if k in declared and v != declared[k].default]

    @cached_property
    def signature(self) -> dict[str, Tensor]:
        if isinstance(self.tensors, Mapping):
            return dict(self.tensors)
        found: dict[str, Tensor] = {}
        for name in self.tensors:
            encoding = self.dtypes.get(name)
            if encoding and re.fullmatch(r"int\d\d|int8", encoding):
                found[name] = Index(encoding=encoding)
            else:
                found[name] = (Weight if name in self.weights else Input)(encoding=encoding)
        return found

    @cached_property
    def buffers(self) -> dict[str, Output]:
        """The arguments that the call writes."""
        return {name: each for name, each in self.signature.items() if isinstance(each, Output)}

    @cached_property
    def results(self) -> dict[str, Output]:
        """All that is judged: what is returned, and then the buffers."""
        declared = self.outputs if isinstance(self.outputs, Mapping) else {}
        returned = {name: declared.get(name, Output()) for name in self.outputs}
        return {
            name: each for name, each in returned.items() if name not in self.buffers
        } | self.buffers

    @cached_property
    def seen_by_oracle(self) -> list[str]:
        return [name for each in self.results.values() for name in each.depends_on.split()]

    @cached_property
    def rows_dim(self) -> Dim:
        return next((dim for dim in self.dims if dim.independent), self.dims[0])

    @property
    def row_axis(self) -> int:
        """Where a sample's shape holds the rows. An op without `dims` may set another number."""
        return self.dims.index(self.rows_dim) - len(self.dims) if self.dims else -2

    def row_axis_of(self, output: str) -> int:
        """Counted from the end."""
        axes = self._first_factors(output) if self.dims else []
        return axes.index(self.rows_dim.name) - len(axes) if axes else -2

    def axes_of_argument(self, name: str) -> str:
        """One that declares none has the sample's shape, or its last axis if it is a weight."""
        tensor = self.signature[name]
        usual = self.dims[-1:] if isinstance(tensor, Weight) else self.dims
        return " ".join(dim.name for dim in usual) if tensor.axes is None else tensor.axes

    def _first_factors(self, output: str) -> list[str]:
        return [axis.partition("*")[0] for axis in self.axes_of(output).split()]

    def axes_of(self, output: str) -> str:
        """As far as they are known: an output that declares none has rows, and then one more."""
        declared = self.results[output].axes
        return f"{self.rows_dim.name} 1" if declared is None else declared

    def resized(self, sample: Sample, dim: str, size: int) -> Sample:
        """Of a dimension of several axes, the last changes."""
        names = [each.name for each in reversed(self._dim_of_each_axis(sample))]
        return sample.resized(-1 - names.index(dim), size)

    def parameters(self, sample: Sample) -> dict[str, Any]:
        """All of them, checked, in their own types and in call order."""
        if self.params is None:
            return dict(sample.params)
        found = self._defaults.copy()
        for name, value in sample.params.items():
            if name not in found:
                known = unknown("parameter", name, found) if found else "it has no parameter"
                raise UsageError(f"{self.name}: {known}")
            try:
                found[name] = value if value is found[name] else self.params[name].checked(value)
            except ValueError as error:
                raise UsageError(f"{self.name}: the parameter {name}: {error}") from None
        for name, value in found.items():
            if value is ...:
                raise UsageError(f"{self.name}: the parameter {name}: it is missing")
        return found

    def normalised(self, sample: Sample) -> Sample:
        """In the one form that its id stands for: parameters in order, and defaults left out."""
        if not self.params:
            self.parameters(sample)
            return sample
        params = {k: v for k, v in self.parameters(sample).items() if v != self._defaults[k]}
        given = sample.params
        if list(params) == list(given) and all(map(is_, params.values(), given.values())):
            return sample
        return replace(sample, params=params)

    def encoding(self, name: str, sample: Sample, dtype: str) -> Encoding:
        declared = (self.signature.get(name) or self.results[name]).encoding
        chosen = declared(self.sizes(sample)) if callable(declared) else declared
        if chosen and chosen not in ENCODINGS:
            raise UsageError(f"{self.name}, for {name}: {unknown('encoding', chosen, ENCODINGS)}")
        return ENCODINGS[chosen or dtype]

    def uses_fp8(self, sample: Sample) -> bool:
        names = self.for_sample(sample).signature
        encodings = (self.encoding(name, sample, "float32") for name in names)
        return self.needs_fp8 or any(each.name == FP8 for each in encodings)

    def check_shape(self, sample: Sample) -> None:
        if self._too_large(sample):
            limits = ", ".join(f"{d.name} at most {d.most}" for d in self.dims if d.most < Dim.most)
            raise UsageError(f"{self.name} takes {limits}")

    def _dim_of_each_axis(self, sample: Sample) -> Sequence[Dim]:
        several, spare = self._of_several_axes, len(sample.shape) - len(self.dims)
        its_axes = several.axes if several and several.axes else (1,)
        if self.dims and spare + 1 not in its_axes:
            names = " x ".join(f"{dim.name}..." if dim.axes else dim.name for dim in self.dims)
            raise UsageError(f"a shape of {self.name} is {names}, not {sample.shape}")
        if not spare:
            return self.dims
        return [dim for dim in self.dims for _ in range(spare + 1 if dim.axes else 1)]

    def _too_large(self, sample: Sample) -> bool:
        dims = self._dim_of_each_axis(sample)
        return any(size > dim.most for size, dim in zip(sample.shape, dims, strict=False))

    def _check_declaration(self) -> None:
        """So that a mistake is reported with its line, and not as a red case."""
        if isinstance(self.tensors, str) or isinstance(self.outputs, str):
            raise UsageError(f"op {self.name}: `tensors` and `outputs` are collections of names")
        if (
            not all(isinstance(each, Tensor) for each in self.signature.values())
            or not self.signature
        ):
            raise UsageError(
                f"op {self.name}: declare each tensor as Input, Weight, Index and so on"
            )
        if not self.results:
            raise UsageError(
                f"op {self.name} has no output and no buffer, so nothing could be judged"
            )
        if sum(dim.axes is not None for dim in self.dims) > 1:
            raise UsageError(f"op {self.name}: only one dimension may stand for several axes")
        for name in set(self.seen_by_oracle) - self.results.keys():
            raise UsageError(f"op {self.name}: {unknown('output', name, self.results)}")
        for name, output in self.results.items() if self.dims and self.rows_dim.independent else ():
            if not output.indexed and self.rows_dim.name not in self._first_factors(name):
                raise UsageError(
                    f"op {self.name}: {self.rows_dim.name} is independent, but {name} lacks it"
                )
        declared = self.params or {}
        for name in (*self._conditions, *(k for k, v in declared.items() if v.feature)):
            if name not in declared or declared[name].default is ...:
                raise UsageError(f"op {self.name}: {name} must be a parameter with a default")
