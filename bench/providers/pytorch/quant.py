"""Quantisers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from bench.lazy import torch
from bench.model.departures import Departures
from bench.registry import provider

if TYPE_CHECKING:
    from torch import Tensor


def platform_fp8() -> tuple[torch.dtype, float]:
    from bench.platforms import current

    departures = Departures.of(current().hardware.departures)
    return getattr(torch, departures.fp8_dtype), departures.fp8_max


@provider("group_quant", name="torch", factory=True)
def group_quant(*_: object) -> Callable[[Tensor, int], tuple[Tensor, Tensor]]:
    fp8, largest = platform_fp8()

    def quantise(x: Tensor, group_size: int) -> tuple[Tensor, Tensor]:
        width = x.shape[-1]
        group_size = min(group_size, width)
        padded = torch.nn.functional.pad(x, (0, -width % group_size)) if width % group_size else x
        groups = padded.reshape(*x.shape[:-1], -(-width // group_size), group_size).float()
        scales = groups.abs().amax(-1).clamp_min(1e-10) / largest
        # Cast before flattening, so that Inductor can fuse it all into one kernel.
        codes = (groups / scales.unsqueeze(-1)).clamp_(-largest, largest).to(fp8).flatten(-2)
        return codes[..., :width] if width % group_size else codes, scales

    return quantise


@provider("token_quant", name="torch", factory=True)
def token_quant(*_: object) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    quantise = group_quant()
    return lambda x: quantise(x, x.shape[-1])
