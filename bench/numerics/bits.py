"""Random numbers that are the same on every platform: integer bits, then exact arithmetic."""

from __future__ import annotations

import math
import zlib

from bench.lazy import torch
from bench.model.cases import Shape

_UNIT_VARIANCE = math.sqrt(3) / 65536


class Bits:
    def __init__(self, key: str) -> None:
        self._key = key
        self._generator: torch.Generator | None = None
        self.device: torch.device | None = None
        """Where the numbers are wanted. Their bits always come from the CPU."""

    def _words(self, count: int) -> torch.Tensor:
        if self._generator is None:  # Many are never used, and seeding takes a while.
            self._generator = torch.Generator().manual_seed(zlib.crc32(self._key.encode()))
        words = torch.empty(count, dtype=torch.int64, device="cpu")
        words.random_(-(1 << 63), None, generator=self._generator)
        return words if self.device is None else words.to(self.device)

    def integers(self, shape: Shape, low: int, high: int) -> torch.Tensor:
        """Uniform on low..high, both included."""
        words, count = self._words(math.prod(shape)), high - low + 1
        # A mask gives the same as a division by a power of two, and is ten times as fast.
        words = words.bitwise_and_(count - 1) if count.bit_count() == 1 else words.remainder_(count)
        return (words.add_(low) if low else words).view(shape)

    def signs(self, shape: Shape) -> torch.Tensor:
        return self.integers(shape, 0, 1) * 2 - 1

    def normal(self, shape: Shape) -> torch.Tensor:
        """A sum of four uniforms, in float32: variance 1, magnitude below 3.5."""
        count = math.prod(shape)
        uniforms = self._words(max(count, 1)).view(torch.int16)[: 4 * count].view(4, count)
        return uniforms.float().sum(0).mul_(_UNIT_VARIANCE).view(shape)


def powers_of_two(exponents: torch.Tensor) -> torch.Tensor:
    return ((exponents + 1023) << 52).view(torch.float64)
