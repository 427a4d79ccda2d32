"""Puts an argument on a device, inside memory that reveals a stray read or write."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal

from bench.inputs.layouts import VIEWS, Layout, block_shape, geometry, view_of
from bench.lazy import torch
from bench.model.cases import Shape
from bench.numerics.bitwise import Flag, any_raised, as_integers, differ, same_bits

GUARD = 1024
"""Elements on each side of a tensor. A multiple of any vector width, so it keeps alignment."""
POISONS = (math.inf, math.nan, -57344.0)
"""A masked product hides a finite stray, and a max can hide a NaN, so calls cycle through these."""
ALIGNMENT = 16
"""In bytes: what a vector load, a tensor map and a library's fast path ask of a dense tensor."""
LARGE = 1 << 18
"""From this many elements on, a pass over a tensor costs more than a few more calls."""

Damage = Literal["input", "surroundings"]


def _short_axis(values: torch.Tensor, shape: Sequence[int]) -> int | None:
    """Where a tiled argument's rows are."""
    return next((axis for axis, size in enumerate(shape) if values.shape[axis] < size), None)


def repeated_to(values: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """The rows of a tile, again and again until they fill the shape."""
    if (axis := _short_axis(values, shape)) is None:
        return values
    rows = torch.arange(shape[axis]) % values.shape[axis]
    return as_integers(values).index_select(axis, rows).view(values.dtype)


def _poison(cells: torch.Tensor, poison: float) -> None:
    """Fill with `poison`, or the nearest thing to it that the dtype has."""
    if not cells.is_floating_point():
        poison = -1 if cells.dtype.is_signed else 255
    elif cells.element_size() == 1:
        poison = -240.0 if math.isfinite(poison) else math.nan
    cells.fill_(poison)


def _reach(shape: Shape, strides: Sequence[int]) -> int:
    """The elements from a view's first to its last."""
    return 1 + sum(max(n - 1, 0) * step for n, step in zip(shape, strides, strict=True))


class _InMemory:
    """One argument, as a view of some memory that begins at `start`."""

    def __init__(
        self, memory: torch.Tensor, start: int, shape: Shape, strides: Sequence[int], layout: Layout
    ) -> None:
        # Not a view in autograd's eyes, or Dynamo would guard on the size of the whole block.
        self.tensor = memory.new_empty(0).set_(memory.untyped_storage(), start, shape, strides)
        self._cells = memory.as_strided(shape, strides, start)
        if layout == "broadcast":
            self._cells = self._cells[:1]

    def _pairs(self, values: torch.Tensor) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """The cells in pieces, each with the values that belong there."""
        cells = self._cells
        if values.shape == cells.shape:
            return [(cells, values)]
        values = values[: len(cells)] if cells.ndim else values
        if (axis := _short_axis(values, cells.shape)) is None:
            return [(cells, values)]
        period = values.shape[axis]
        repeats, rest = divmod(cells.shape[axis], period)
        tiles, remainder = cells.split([repeats * period, rest], axis)
        tiles = tiles.unflatten(axis, (repeats, period))
        repeated = values.unsqueeze(axis).expand_as(tiles)
        return [(tiles, repeated), (remainder, values.narrow(axis, 0, rest))]

    def write(self, values: torch.Tensor) -> None:
        """Fill with `values`, repeating their rows if there are too few."""
        for cells, part in self._pairs(values):
            cells.copy_(part)

    def blank(self) -> None:
        as_integers(self._cells).zero_()


class AtEdge(_InMemory):
    """An argument at the very start or end of a storage, as near as its alignment allows."""

    def __init__(
        self,
        shape: Shape,
        dtype: torch.dtype,
        layout: Layout,
        storage: torch.UntypedStorage,
        at_end: bool,
    ) -> None:
        memory = torch.empty(0, dtype=dtype, device=storage.device).set_(storage)
        strides, offset = geometry(shape, layout)
        reach, start = _reach(shape, strides), 0
        if at_end:
            aligned = math.gcd(offset, ALIGNMENT // dtype.itemsize)
            start = (len(memory) - reach) // aligned * aligned
        super().__init__(memory, start, shape, strides, layout)
        # What an earlier case left between and around the cells must not decide this one.
        if reach > math.prod(shape) or reach < LARGE:
            memory[max(start - GUARD, 0) : start + reach + GUARD].zero_()
        else:
            memory[max(start - GUARD, 0) : start].zero_()
            memory[start + reach : start + reach + GUARD].zero_()


class Placed(_InMemory):
    """One argument on the device. Its address is fixed, so a graph can be replayed on it."""

    def __init__(
        self, shape: Shape, dtype: torch.dtype, layout: Layout, device: torch.device
    ) -> None:
        strides, offset = geometry(shape, layout)
        start, reach = GUARD + offset, _reach(shape, strides)
        memory = torch.empty(start + reach + GUARD, dtype=dtype, device=device)
        super().__init__(memory, start, shape, strides, layout)
        self._geometry = (self.tensor.shape, self.tensor.stride(), self.tensor.data_ptr())
        self.footprint = reach * dtype.itemsize
        """The bytes from its first element to its last."""
        self.at_edge = partial(AtEdge, shape, dtype, layout)
        self._watched = memory
        self._watches_cells = not LARGE <= reach == math.prod(shape)
        if not self._watches_cells:  # They are compared with their values, which saves a copy.
            self._watched = memory.as_strided((2, GUARD), (GUARD + reach, 1), offset)
        elif layout == "far":  # Gigabytes lie between the rows; they are never touched.
            row = math.prod(shape[1:]) + 2 * GUARD
            self._watched = memory.as_strided((shape[0], row), (strides[0], 1))
        self._before = self._watched

    def write_amid_poison(self, values: torch.Tensor, poison: float) -> None:
        """Also remember the argument and its surroundings, for `damage` to compare with."""
        _poison(self._watched, poison)
        self.write(values)
        self._before = self._watched.clone()

    def overwrite(self) -> None:
        _poison(self._cells, math.nan)

    def changed(self, values: torch.Tensor) -> bool:
        """Whether the argument's own cells no longer hold these values."""
        return not all(same_bits(*pair) for pair in self._pairs(values))

    def signs_of_damage(self, values: torch.Tensor, in_place: bool) -> list[Flag]:
        """One is raised if there is any `damage`. Nothing waits for the device."""
        if self._was_rebound():
            return [True]
        if in_place:
            return [self._surroundings_differ(values)]
        own = [] if self._watches_cells else self._pairs(values)
        return [differ(*pair) for pair in [(self._watched, self._before), *own]]

    def damage(self, values: torch.Tensor, in_place: bool) -> Damage | None:
        """What a call has changed since `write_amid_poison`."""
        if self._was_rebound():
            return "input"
        if not any_raised(self.signs_of_damage(values, in_place)):
            return None
        return "surroundings" if self._surroundings_differ(values) else "input"

    def _was_rebound(self) -> bool:
        return (self.tensor.shape, self.tensor.stride(), self.tensor.data_ptr()) != self._geometry

    def _surroundings_differ(self, values: torch.Tensor) -> Flag:
        if not self._watches_cells:
            return differ(self._watched, self._before)
        after = self._cells.clone()
        self.write(values)
        flag = differ(self._watched, self._before)
        self._cells.copy_(after)  # The result may be this very memory.
        return flag


class Copied:
    """An argument on a device that exposes no addresses. Its view is taken on the device."""

    LAYOUTS = frozenset(VIEWS)

    def __init__(
        self, shape: Shape, dtype: torch.dtype, layout: Layout, device: torch.device
    ) -> None:
        self._shape, self._device = shape, device
        self._layout = layout if isinstance(layout, str) else "dense"

    def write(self, values: torch.Tensor) -> None:
        self.write_amid_poison(values, math.nan)

    def write_amid_poison(self, values: torch.Tensor, poison: float) -> None:
        values = repeated_to(values, self._shape)
        self._before = values.new_empty(block_shape(self._shape, self._layout))
        _poison(self._before, poison)
        if self._layout == "broadcast":
            self._before.copy_(values[:1])
        else:
            self._view(self._before).copy_(values)
        self._block = self._before.to(self._device, copy=True)
        self.tensor = self._view(self._block)

    def _view(self, block: torch.Tensor) -> torch.Tensor:
        return view_of(block, self._shape, self._layout)

    def overwrite(self) -> None:
        """There is no memory to overwrite: the next `write` makes a new tensor."""

    def changed(self, values: torch.Tensor) -> bool:
        return bool(self._view(self._differences()).any())

    def signs_of_damage(self, values: torch.Tensor, in_place: bool) -> list[Flag]:
        return [self.damage(values, in_place) is not None]

    def damage(self, values: torch.Tensor, in_place: bool) -> Damage | None:
        differences = self._differences()
        if not differences.any():
            return None
        self._view(differences).fill_(False)
        if differences.any():
            return "surroundings"
        return None if in_place else "input"

    def _differences(self) -> torch.Tensor:
        """The trip to the device and back may turn one NaN into another."""
        after = self._block.cpu()
        both_nan = after.isnan() & self._before.isnan()
        return (as_integers(after) != as_integers(self._before)) & ~both_nan
