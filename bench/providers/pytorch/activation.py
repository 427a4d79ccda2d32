"""Activations."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bench.lazy import torch
from bench.registry import provider

if TYPE_CHECKING:
    from torch import Tensor


@provider("silu_and_mul", name="torch")
def silu_and_mul(x: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    return torch.nn.functional.silu(x[..., :half].float()).mul_(x[..., half:]).to(x.dtype)
