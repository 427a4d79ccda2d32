"""AITER's norm. Its gated norm always quantises its output, which is another op."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bench.providers import calls, limits
from bench.providers.aiter.library import (
    hip,
    hip_rounding,
    module,
    triton,
)

if TYPE_CHECKING:
    from torch import Tensor

_hip = module("rmsnorm")
_triton = module("triton.normalization.rmsnorm")


@hip(
    "add_rms_norm",
    _hip,
    "add_rmsnorm",
    "rmsnorm2d_fwd_with_add_opus",
    factory=True,
    departures=hip_rounding,
)
def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> Callable[..., Any]:
    limits.contiguous_rows(x)
    limits.contiguous(residual)
    limits.contiguous(weight)
    return calls.add_rms_norm_into_outputs(_hip().rmsnorm2d_fwd_with_add)


@triton("add_rms_norm", setup=_triton, factory=True)
def add_rms_norm_triton(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float
) -> Callable[..., Any]:
    limits.dense_matrix(x)  # Its one stride serves both residuals too.
    limits.contiguous(residual)
    limits.contiguous(weight)
    return calls.add_rms_norm_into_outputs(_triton().rmsnorm2d_fwd_with_add)
