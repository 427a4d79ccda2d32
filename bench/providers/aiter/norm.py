"""AITER's norm. Its gated norm always quantises its output, which is another op."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bench.model.domain import Domain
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
    domain=limits.strided_rows("x", dense=["residual", "weight"]),
)
def add_rms_norm(*_: object) -> Callable[..., Any]:
    return calls.add_rms_norm_into_outputs(_hip().rmsnorm2d_fwd_with_add)


# The stride of `x` serves both residuals too. Only the output has one of its own.
_LAYOUTS = dict.fromkeys(("x", "residual", "weight"), limits.CONTIGUOUS) | {
    "out": limits.ALIGNED_ROWS,
    "out_sum": limits.ALIGNED,
}


@triton("add_rms_norm", setup=_triton, out=True, domain=Domain(layouts=_LAYOUTS, row_axes=[1]))
def add_rms_norm_triton(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float, out: Tensor, out_sum: Tensor
) -> None:
    _triton().rmsnorm2d_fwd_with_add(out, x, residual, out_sum, weight, eps)
