"""Floating-point formats, and the error of rounding to one."""

from __future__ import annotations

import math
from dataclasses import dataclass

from bench.lazy import torch

_FLOAT64_EXPONENT = 0x7FF << 52


@dataclass(frozen=True)
class Format:
    name: str
    precision: int
    """Significand bits, the hidden one included."""
    min_exponent: int
    max: float

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.name)
        return dtype

    @property
    def unit(self) -> float:
        """The largest relative error of rounding to nearest."""
        return 2.0**-self.precision

    @property
    def tiny(self) -> float:
        """The smallest normal number."""
        return 2.0**self.min_exponent

    @property
    def underflow(self) -> float:
        """The largest absolute error of rounding to a subnormal."""
        return self.tiny * self.unit

    def half_step(self, values: torch.Tensor) -> torch.Tensor:
        """Half the gap between this format's numbers around each fp64 value."""
        return binade(values).clamp_min_(self.tiny).mul_(self.unit)

    def nearest(self, values: torch.Tensor) -> torch.Tensor:
        """Round fp64 values in one step; a cast would go through float32."""
        step = self.half_step(values).mul_(2)
        return (values / step).round_().mul_(step)


def all_at_most(values: torch.Tensor, limit: float) -> bool:
    """Saves masking where it would change nothing. A device is not waited for, and says no."""
    return values.is_cpu and (not values.numel() or float(values.amax()) <= limit)


def unbounded_above(errors: torch.Tensor, sizes: torch.Tensor, limit: float) -> torch.Tensor:
    """In place: the errors are infinite where the sizes pass the limit."""
    return errors if all_at_most(sizes, limit) else errors.masked_fill_(sizes > limit, math.inf)


def binade(values: torch.Tensor) -> torch.Tensor:
    """The largest power of two that is at most each fp64 magnitude."""
    return (values.view(torch.int64) & _FLOAT64_EXPONENT).view(torch.float64)


FLOAT32 = Format("float32", 24, -126, (2 - 2.0**-23) * 2.0**127)
FP8 = "float8_e4m3fn"
"""FP8 inputs are drawn in this format, and reach a provider in its platform's."""
FORMATS = {
    number.name: number
    for number in (
        FLOAT32,
        Format("float16", 11, -14, 65504.0),
        Format("bfloat16", 8, -126, (2 - 2.0**-7) * 2.0**127),
        Format(FP8, 4, -6, 448.0),
        Format("float8_e4m3fnuz", 4, -7, 240.0),
    )
}
