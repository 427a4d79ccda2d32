"""Views of the same values, inside memory that reveals a stray read or write."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from bench.lazy import torch
from bench.model.cases import Shape

GUARD = 1024
"""Elements on each side of a tensor. A multiple of any vector width, so it keeps alignment."""
POISONS = (math.inf, math.nan, -57344.0)
"""A masked product hides a finite stray, and a max can hide a NaN, so calls cycle through these."""


def _strides(shape: Sequence[int], order: Sequence[int] | None = None) -> list[int]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis], step = step, step * max(shape[axis], 1)
    return strides


def _inside(shape: Shape, axis: int, extra: int) -> list[int]:
    """Strides of a slice of a tensor that is `extra` longer along `axis`."""
    outer = list(shape)
    outer[max(axis, -len(shape))] += extra
    return _strides(outer)


def _swapped(shape: Shape, first: int) -> list[int]:
    order = list(range(len(shape)))
    first = max(first, 0)
    order[first : first + 2] = reversed(order[first : first + 2])
    return _strides(shape, order)


_STRIDES: dict[str, Callable[[Shape], Sequence[int]]] = {
    "dense": _strides,
    "offset": _strides,
    "sliced": lambda shape: _inside(shape, -1, shape[-1]),
    "padded": lambda shape: _inside(shape, -1, 3),
    "packed": lambda shape: _inside(shape, -2, 2),
    "stepped": lambda shape: [2 * stride for stride in _strides(shape)],
    "transposed": lambda shape: _swapped(shape, len(shape) - 2),
    "permuted": lambda shape: _swapped(shape, 0),
    "broadcast": lambda shape: [0, *_strides(shape)[1:]],
    "singleton": lambda shape: [
        stride if size != 1 else 104 for size, stride in zip(shape, _strides(shape), strict=True)
    ],
    "far": lambda shape: [(1 << 31) // max(shape[0] - 1, 1) + 4096, *_strides(shape)[1:]],
}
LAYOUTS = tuple(layout for layout in _STRIDES if layout != "dense")
_OFFSETS = {"offset": 1, "padded": 3, "sliced": 64}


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
        strides = _STRIDES[layout](shape)
        start = GUARD + _OFFSETS.get(layout, 0)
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

    def damage(self, values: torch.Tensor, in_place: bool) -> str | None:
        """What a call did to this argument: 'input', 'surroundings' or nothing."""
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


_VIEWS: dict[str, Callable[[torch.Tensor, Shape], torch.Tensor]] = {
    "dense": lambda block, shape: block,
    "offset": lambda block, shape: block[1:].view(shape),
    "sliced": lambda block, shape: block[..., shape[-1] :],
    "padded": lambda block, shape: block[..., 3:],
    "packed": lambda block, shape: block.narrow(max(len(shape) - 2, 0), 0, shape[-2:][0]),
    "stepped": lambda block, shape: block[..., ::2],
    "transposed": lambda block, shape: block.transpose(-2, -1) if len(shape) > 1 else block,
    "permuted": lambda block, shape: block.transpose(0, 1) if len(shape) > 1 else block,
    "broadcast": lambda block, shape: block.expand(shape),
}
"""The layouts that indexing can make of a dense block, as a model would."""


def _block_shape(shape: Shape, layout: str) -> Shape:
    if layout == "offset":
        return (math.prod(shape) + 1,)
    if layout == "broadcast":
        return (min(shape[0], 1), *shape[1:])
    if layout in ("transposed", "permuted"):
        return tuple(_VIEWS[layout](torch.empty(shape, device="meta"), shape).shape)
    if layout == "dense":
        return shape
    block = list(shape)
    axis = -2 if layout == "packed" and len(shape) > 1 else -1
    block[axis] += {"padded": 3, "packed": 2}.get(layout, shape[-1])
    return tuple(block)


class Copied:
    """An argument on a device that exposes no addresses. Its view is taken on the device."""

    LAYOUTS = frozenset(_VIEWS)

    def __init__(self, shape: Shape, dtype: torch.dtype, layout: str, device: torch.device) -> None:
        self._shape, self._layout, self._device = shape, layout, device

    def write(self, values: torch.Tensor) -> None:
        self.write_amid_poison(values, math.nan)

    def write_amid_poison(self, values: torch.Tensor, poison: float) -> None:
        values = repeated_to(values, self._shape)
        self._before = values.new_empty(_block_shape(self._shape, self._layout))
        _poison(self._before, poison)
        if self._layout == "broadcast":
            self._before.copy_(values[:1])
        else:
            self._view(self._before).copy_(values)
        self._block = self._before.to(self._device, copy=True)
        self.tensor = self._view(self._block)

    def _view(self, block: torch.Tensor) -> torch.Tensor:
        return _VIEWS[self._layout](block, self._shape)

    def overwrite(self) -> None:
        """There is no memory to overwrite: the next `write` makes a new tensor."""

    def changed(self) -> bool:
        return bool(self._view(self._differences()).any())

    def damage(self, values: torch.Tensor, in_place: bool) -> str | None:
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
