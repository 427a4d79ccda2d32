"""Puts an argument on a device, inside memory that reveals a stray read or write."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from bench.inputs.layouts import OFFSETS, STRIDES, VIEWS, block_shape
from bench.lazy import torch
from bench.model.cases import Shape

GUARD = 1024
"""Elements on each side of a tensor. A multiple of any vector width, so it keeps alignment."""
POISONS = (math.inf, math.nan, -57344.0)
"""A masked product hides a finite stray, and a max can hide a NaN, so calls cycle through these."""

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


class Placed:
    """One argument on the device. Its address is fixed, so a graph can be replayed on it."""

    def __init__(self, shape: Shape, dtype: torch.dtype, layout: str, device: torch.device) -> None:
        strides = STRIDES[layout](shape)
        start = GUARD + OFFSETS.get(layout, 0)
        reach = 1 + sum(max(n - 1, 0) * step for n, step in zip(shape, strides, strict=True))
        memory = torch.empty(start + reach + GUARD, dtype=dtype, device=device)
        # Not a view in autograd's eyes, or Dynamo would guard on the size of the whole block.
        self.tensor = memory.new_empty(0).set_(memory.untyped_storage(), start, shape, strides)
        self._geometry = (self.tensor.shape, self.tensor.stride(), self.tensor.data_ptr())
        self._cells = memory.as_strided(shape, strides, start)
        if layout == "broadcast":
            self._cells = self._cells[:1]
        self._watched = memory
        if layout == "far":  # Gigabytes lie between the rows; they are never touched.
            row = math.prod(shape[1:]) + 2 * GUARD
            self._watched = memory.as_strided((shape[0], row), (strides[0], 1))
        self._before = self._watched

    def write(self, values: torch.Tensor) -> None:
        """Fill with `values`, repeating their rows if there are too few."""
        cells = self._cells
        values = values[: len(cells)] if cells.ndim else values
        if (axis := _short_axis(values, cells.shape)) is None:
            cells.copy_(values)
            return
        period = values.shape[axis]
        repeats, rest = divmod(cells.shape[axis], period)
        tiles, remainder = cells.split([repeats * period, rest], axis)
        tiles.unflatten(axis, (repeats, period)).copy_(values.unsqueeze(axis))
        remainder.copy_(values.narrow(axis, 0, rest))

    def write_amid_poison(self, values: torch.Tensor, poison: float) -> None:
        """Also remember the argument and its surroundings, for `damage` to compare with."""
        _poison(self._watched, poison)
        self.write(values)
        self._before = self._watched.clone()

    def overwrite(self) -> None:
        _poison(self._cells, math.nan)

    def changed(self) -> bool:
        """Whether the argument's own cells are no longer as they were written."""
        now = self._watched.clone()
        held = self._cells.clone()
        self._watched.copy_(self._before)
        differs = not same_bits(self._cells, held)
        self._watched.copy_(now)
        return differs

    def damage(self, values: torch.Tensor, in_place: bool) -> Damage | None:
        """What a call has changed since `write_amid_poison`."""
        if (self.tensor.shape, self.tensor.stride(), self.tensor.data_ptr()) != self._geometry:
            return "input"
        if same_bits(self._watched, self._before):
            return None
        after = self._cells.clone()
        self.write(values)
        surroundings_intact = same_bits(self._watched, self._before)
        self._cells.copy_(after)  # The result may be this very memory.
        if surroundings_intact:
            return None if in_place else "input"
        return "surroundings"


class Copied:
    """An argument on a device that exposes no addresses. Its view is taken on the device."""

    LAYOUTS = frozenset(VIEWS)

    def __init__(self, shape: Shape, dtype: torch.dtype, layout: str, device: torch.device) -> None:
        self._shape, self._layout, self._device = shape, layout, device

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
        return VIEWS[self._layout](block, self._shape)

    def overwrite(self) -> None:
        """There is no memory to overwrite: the next `write` makes a new tensor."""

    def changed(self) -> bool:
        return bool(self._view(self._differences()).any())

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


def as_integers(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))


def same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    return torch.equal(as_integers(first), as_integers(second))
