"""AITER's block-scaled FP8 matmuls."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.ops.gemm.block_scaled_matmul import BLOCK
from bench.providers import departures, limits
from bench.providers.aiter.library import (
    hip,
    module,
    triton,
)

if TYPE_CHECKING:
    from torch import Tensor

_hip = module("gemm_op_a8w8")
_triton = module("triton.gemm.basic.gemm_a8w8_blockscale")


@hip(
    "block_scaled_matmul",
    _hip,
    "gemm_a8w8_blockscale_ck",
    "gemm_a8w8_blockscale_cktile",
    "_blockscale_triton",  # Later releases send large shapes there, unless they are tuned.
    dtypes=limits.HALF_PRECISION,
)
def block_scaled_matmul(
    a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, dtype: torch.dtype
) -> Any:
    from bench.platforms import current

    built = not current().hardware.arch.startswith("gfx1")
    limits.available(built, "AITER has no such HIP kernel for this GPU")
    for matrix in (a, b, a_scales, b_scales):
        limits.dense_matrix(matrix)
    limits.whole_groups(a, BLOCK)
    limits.require(len(b) % 16 == 0, "needs a multiple of 16 columns")
    return _hip().gemm_a8w8_blockscale(a, b, a_scales, b_scales, dtype)


@triton(
    "block_scaled_matmul",
    setup=_triton,
    dtypes=limits.HALF_PRECISION,
    departures=departures.fp8_matmul,
)
def block_scaled_matmul_triton(
    a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, dtype: torch.dtype
) -> Any:
    limits.require(a.ndim == 2, "needs a matrix")
    limits.require(a.shape[1] >= BLOCK, "needs a depth of at least one block")
    limits.positive_strides(a, b, a_scales, b_scales)
    return _triton().gemm_a8w8_blockscale(a, b, a_scales, b_scales, dtype)
