"""Cuts an output into the pieces that need a look. A tiled one repeats its first rows."""

import ctypes
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from bench.inputs.placement import as_integers, repeated_to, same_bits
from bench.ops import Expected

ELEMENTS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Piece:
    values: torch.Tensor
    axis: int = -2
    """Where the rows are."""
    first_row: int | None = None
    """None for the whole of an output that is not tiled."""
    repeats: float = 1
    """How often these bits stand in the output."""

    def share_of(self, expected: Expected) -> Expected:
        """What is expected of this piece, given what is of the first tile."""
        if self.values.shape == expected.value.shape:
            return expected
        rows = torch.arange(self.values.shape[self.axis]) % expected.value.shape[self.axis]
        return expected.selected(self.axis, rows)


def pieces_of(got: torch.Tensor, expected: Expected, axis: int) -> list[Piece]:
    """The first tile, and each block of rows with other bits than that."""
    if got.shape == expected.value.shape or not got.numel():
        return [Piece(got)]
    period, rows = expected.value.shape[axis], got.shape[axis]
    tile = got.narrow(axis, 0, period)
    per_tile = (tile if expected.choices is None else expected.choices).numel()
    stride = period * max(1, ELEMENTS_AT_ONCE // per_tile)
    tiles = torch.cat([as_integers(tile)] * min(stride // period, -(-rows // period)), axis)
    others = [
        Piece(block, axis, number * stride)
        for number, block in enumerate(got.split(stride, axis))
        if not same_bits(block, tiles.narrow(axis, 0, block.shape[axis]))
    ]
    alike = rows - sum(block.values.shape[axis] for block in others)
    return [Piece(tile, axis, 0, alike / period), *others]


def digest(pieces: Sequence[Piece], start: int = 0) -> int:
    """Of a whole output's bits. One NaN is as good as another."""
    tile, *others = (piece.values for piece in pieces)
    tile = _canonical(tile)
    total = _checksum(tile, start)
    for piece, values in zip(pieces[1:], map(_canonical, others), strict=True):
        if not torch.equal(values, repeated_to(tile, values.shape)):
            total = _checksum(values, zlib.crc32(str(piece.first_row).encode(), total))
    return total


def _canonical(values: torch.Tensor) -> torch.Tensor:
    values = values.cpu()
    if values.itemsize > 1 and not values.sum().isnan():
        return as_integers(values).contiguous()
    return as_integers(values).masked_fill(values.isnan(), -1).contiguous()


def _checksum(values: torch.Tensor, start: int) -> int:
    raw = ctypes.string_at(values.data_ptr(), values.nbytes) if values.numel() else b""
    return zlib.crc32(raw, start)
