"""How a tensor's values are stored: as floats, integers, booleans, or two codes to a byte."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import ClassVar

from bench.lazy import torch
from bench.model.cases import Shape
from bench.numerics.bits import Bits
from bench.numerics.formats import FORMATS, Format


@dataclass(frozen=True)
class Encoding:
    """One value in each element of the torch dtype of this name."""

    name: str
    span: tuple[int, int] = (0, 0)
    """The least and the largest code that is drawn, unless it is a float format."""

    per_element: ClassVar[int] = 1

    @property
    def format(self) -> Format | None:
        """Only a tensor that has one takes value patterns."""
        return FORMATS.get(self.name)

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.name)
        return dtype

    def stored_shape(self, shape: Shape) -> Shape:
        return shape

    def random(self, bits: Bits, shape: Shape) -> torch.Tensor:
        """Stored values, with every code as likely as any other."""
        return bits.integers(self.stored_shape(shape), *self.span).to(self.dtype)

    def values(self, stored: torch.Tensor) -> torch.Tensor:
        """One element for each value."""
        return stored

    def widened(self, stored: torch.Tensor) -> torch.Tensor:
        """As an oracle gets them: in fp64, or as int64 or bool if that is their nature."""
        values = self.values(stored)
        if values.dtype == torch.bool:
            return values
        return in_fp64(values) if values.is_floating_point() else values.long()


@dataclass(frozen=True)
class Packed(Encoding):
    """Two 4-bit codes in each uint8 along the last axis, the first in the low bits."""

    span: tuple[int, int] = (0, 255)
    meanings: tuple[float, ...] = ()

    per_element = 2

    @property
    def dtype(self) -> torch.dtype:
        return torch.uint8

    def stored_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] // 2)

    def values(self, stored: torch.Tensor) -> torch.Tensor:
        pairs = _pairs_by_byte(self.meanings).to(stored.device)
        return _looked_up(pairs, stored).view(torch.float16)


@cache
def _pairs_by_byte(meanings: tuple[float, ...]) -> torch.Tensor:
    """Two float16 values in each entry."""
    pairs = [(meanings[byte & 15], meanings[byte >> 4]) for byte in range(256)]
    return torch.tensor(pairs, dtype=torch.float16, device="cpu").view(torch.int32).flatten()


@cache
def _values_by_byte(dtype: torch.dtype) -> torch.Tensor:
    return torch.arange(256, dtype=torch.uint8, device="cpu").view(dtype).double()


def _looked_up(table: torch.Tensor, stored: torch.Tensor) -> torch.Tensor:
    return table.index_select(0, stored.view(torch.uint8).int().flatten()).view(stored.shape)


def in_fp64(values: torch.Tensor) -> torch.Tensor:
    """A CPU casts FP8 and float16 to it one element at a time, so a detour is quicker."""
    if values.dtype == torch.float16 and values.is_cpu and values.numel() > 4096:
        return values.float().double()
    if values.itemsize == 1 and values.is_cpu and values.is_floating_point():
        return _looked_up(_values_by_byte(values.dtype), values)
    return values.double()


_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
ENCODINGS = {
    encoding.name: encoding
    for encoding in (
        *map(Encoding, FORMATS),
        Encoding("bool", (0, 1)),
        Encoding("uint8", (0, 255)),
        Encoding("int8", (-128, 127)),
        *(Encoding(name, (-32768, 32767)) for name in ("int16", "int32", "int64")),
        Packed("float4_e2m1", meanings=(*_E2M1, *(-value for value in _E2M1))),
        Packed("uint4", meanings=tuple(range(16))),
        Packed("int4", meanings=(*range(8), *range(-8, 0))),
    )
}


def encoding_named(name: str) -> Encoding:
    """An output may have any dtype of torch's."""
    return ENCODINGS.get(name) or Encoding(name)
