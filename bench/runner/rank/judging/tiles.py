"""Cuts an output into the pieces that need a look. A tiled one repeats its first rows."""

import ctypes
import math
import zlib
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import torch

from bench.inputs.placement import repeated_to
from bench.inputs.slices import narrowed
from bench.model.cases import Shape
from bench.numerics.bitwise import as_integers, same_bits
from bench.ops import Expected
from bench.ops.slicing import Cut

ELEMENTS_AT_ONCE = 1 << 22


class Piece(NamedTuple):
    values: torch.Tensor
    origin: dict[int, int]
    """Where it starts in the output, along the axes that are cut. They count from the end."""
    repeats: float = 1
    """How often these bits stand in the output."""
    repeated: Mapping[int, Sequence[range]] = MappingProxyType({})
    """For each axis along which it is a tile, the ranges of the output that repeat it."""

    def cut(self, cuts: Sequence[Cut]) -> "Piece":
        if not cuts:
            return self
        origin = self.origin | {cut.axis: cut.start for cut in cuts}
        return self._replace(values=narrowed(self.values, cuts), origin=origin)

    def share_of(self, expected: Expected) -> Expected:
        """What is expected of this piece, given what is of the first tile."""
        for axis in self.origin:
            size, period = self.values.shape[axis], expected.value.shape[axis]
            if size != period:
                places = torch.arange(size, device=expected.value.device) % period
                expected = expected.selected(axis, places)
        return expected


def pieces_of(got: torch.Tensor, tile: Shape, choices: int = 1) -> list[Piece]:
    """The first tile, and each block with other bits than that."""
    pieces = [Piece(got, {})]
    for axis in range(-len(tile), 0) if got.shape != tile and got.numel() else ():
        if got.shape[axis] != tile[axis]:
            pieces = [part for each in pieces for part in _along(each, axis, tile[axis], choices)]
    return pieces


def _along(piece: Piece, axis: int, period: int, choices: int) -> list[Piece]:
    got, length = piece.values, piece.values.shape[axis]
    tile = got.narrow(axis, 0, period)
    stride = period * max(1, ELEMENTS_AT_ONCE // (tile.numel() * choices))
    tiles = torch.cat([as_integers(tile)] * min(stride // period, -(-length // period)), axis)
    alike, others = [], []
    for start, block in zip(range(0, length, stride), got.split(stride, axis), strict=True):
        if same_bits(block, tiles.narrow(axis, 0, block.shape[axis])):
            alike.append(range(start, start + block.shape[axis]))
        else:
            others.append(piece._replace(values=block, origin=piece.origin | {axis: start}))
    repeats = piece.repeats * sum(map(len, alike)) / period
    return [
        Piece(tile, piece.origin | {axis: 0}, repeats, {**piece.repeated, axis: alike}),
        *others,
    ]


def digest(pieces: Sequence[Piece], start: int = 0) -> int:
    """Of a whole output's bits. One NaN is as good as another."""
    tile, *others = (piece.values for piece in pieces)
    tile = _canonical(tile)
    total = _checksum(tile, start)
    for piece, values in zip(pieces[1:], map(_canonical, others), strict=True):
        if not torch.equal(values, repeated_to(tile, values.shape)):
            total = _checksum(values, zlib.crc32(str(piece.origin).encode(), total))
    return total


def _canonical(values: torch.Tensor) -> torch.Tensor:
    values = values.cpu()
    if values.itemsize > 1 and not math.isnan(values.sum()):
        return as_integers(values).contiguous()
    return as_integers(values).masked_fill(values.isnan(), -1).contiguous()


def _checksum(values: torch.Tensor, start: int) -> int:
    raw = ctypes.string_at(values.data_ptr(), values.nbytes) if values.numel() else b""
    return zlib.crc32(raw, start)
