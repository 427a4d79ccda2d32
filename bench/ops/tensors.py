"""An op's named dimensions, and the role and encoding of each of its tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any, ClassVar

from bench.lazy import torch
from bench.model.cases import Shape
from bench.model.errors import UsageError, unknown
from bench.numerics.bits import Bits

Sizes = Mapping[str, Any]
"""Each dimension and parameter by name. A dimension of several axes is a tuple."""


@dataclass(frozen=True)
class Dim:
    """One axis of a sample's shape, or a run of them."""

    name: str
    _: KW_ONLY
    least: int = 1
    most: int = 1 << 40
    multiple_of: int = 1
    axes: range | None = None
    """How many axes it may stand for, if not always one. An op has at most one such dimension."""
    independent: bool = False
    """Each output at one position along it depends only on the inputs at that position."""


ROWS = Dim("rows", least=0, axes=range(8), independent=True)
"""Any number of leading axes, along which the op does the same thing again and again."""


@cache
def _terms(expression: str | int) -> list[tuple[int, list[str]]]:
    """Each with the product of its numbers, and its names."""
    terms = [term.split("*") for term in str(expression).split("+")]
    return [
        (math.prod(int(w) for w in words if w.isdigit()), [w for w in words if not w.isdigit()])
        for words in terms
    ]


def size_of(expression: str | int, sizes: Sizes) -> int:
    """Of names and whole numbers joined by `*` and `+`, as in `heads*head` or `sequences+1`."""
    if isinstance(expression, int):
        return expression
    total = 0
    for product, names in _terms(expression):
        for name in names:
            if name not in sizes:
                raise UsageError(unknown("dimension", name, sizes))
            size = sizes[name]
            product *= math.prod(size) if isinstance(size, tuple) else int(size)
        total += product
    return total


@dataclass(frozen=True)
class Tensor:
    axes: str | None = None
    """Sizes with spaces between them. Empty for a 0-d tensor; None to leave it to the op."""
    _: KW_ONLY
    encoding: str | Callable[[Sizes], str | None] | None = None
    """A name, or a function of the parameters that gives one. None means the case's dtype."""
    span: str | int = 16
    """How many neighbours along the last axis are reduced together."""
    sharded: bool = False
    """The axes are the whole tensor's, and each rank gets a slice of the last."""
    indexed: bool = False
    """A pool, of which the oracle reads only some entries: see `Problem.take` and `written_at`."""
    when: str = ""
    """A parameter. The tensor is there only if that has not its default, and goes by keyword."""

    written: ClassVar[bool] = False
    """The call's result is in this argument."""
    may_be_overwritten: ClassVar[bool] = False
    """By a provider that declares `in_place`."""

    def shape(self, sizes: Sizes) -> Shape:
        shape: list[int] = []
        for word in (self.axes or "").split():
            size = sizes.get(word)
            if isinstance(size, tuple):
                shape += size
            else:
                shape.append(size if type(size) is int else size_of(word, sizes))
        return tuple(shape)

    @property
    def may_repeat(self) -> bool:
        """Whether its first axis may be broadcast."""
        return not self.written

    def draw(self, bits: Bits, shape: Shape, sizes: Sizes) -> torch.Tensor | None:
        """Values that have a meaning, where random ones will not do."""
        return None


class Input(Tensor):
    may_be_overwritten = True


class Weight(Tensor):
    """An argument that no provider may change."""


@dataclass(frozen=True, kw_only=True)
class Output(Tensor):
    """Under `outputs`, a result that is returned. Under `tensors`, a buffer that is written."""

    depends_on: str = ""
    """Other outputs, whose actual values the oracle needs in order to judge this one."""

    written = True


class State(Output):
    """A buffer that each call reads and writes. The next call gets it as this one left it."""


@dataclass(frozen=True, kw_only=True)
class Index(Tensor):
    """Without `below`, its values come from the op's `arrange`."""

    encoding: str = "int64"
    below: str | int | None = None
    distinct: bool = False
    padding: int | None = None
    """A value that stands for no index. About one entry in eight has it."""

    @property
    def may_repeat(self) -> bool:
        return not self.distinct

    def draw(self, bits: Bits, shape: Shape, sizes: Sizes) -> torch.Tensor | None:
        if self.below is None:
            return None
        count, limit = math.prod(shape), size_of(self.below, sizes)
        if count > limit and (self.distinct or not limit):
            raise UsageError(f"there are not {count} indices below {self.below} = {limit}")
        if self.distinct:
            order = bits.integers((limit,), 0, 1 << 30)
            order[[0, -1] if limit and count > 2 else []] = -1  # The ends are always among them.
            chosen = (order * limit + torch.arange(limit)).topk(count, largest=False).indices
            indices = chosen[bits.integers((count,), 0, 1 << 30).argsort(stable=True)]
        else:
            indices = bits.integers((count,), 0, max(limit - 1, 0))
            indices[1:2], indices[2:3] = limit - 1, 0
        if self.padding is not None:
            padded = bits.integers((count,), 0, 7) == 0
            padded[:1], padded[1:2] = False, True
            indices.masked_fill_(padded, self.padding)
        return indices.view(shape)


@dataclass(frozen=True, kw_only=True)
class Offsets(Index):
    """Where each sequence of a ragged batch starts, and last where the batch ends."""

    encoding: str = "int32"
    total: str
    shortest: int = 0

    @property
    def may_repeat(self) -> bool:
        return False

    def draw(self, bits: Bits, shape: Shape, sizes: Sizes) -> torch.Tensor:
        sequences = shape[0] - 1
        spare = size_of(self.total, sizes) - sequences * self.shortest
        if spare < 0:
            raise UsageError(f"{self.total} is too small for {sequences} sequences; see `fit`")
        cuts = bits.integers(shape, 0, spare)
        cuts[2:3] = cuts[1:2][: len(cuts[2:3])]  # One sequence is as short as it may be.
        cuts[0], cuts[-1] = 0, spare
        return cuts.sort().values + torch.arange(shape[0]) * self.shortest
