"""SGLang's block-scaled FP8 matmul, in CUTLASS."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.ops.gemm.block_scaled_matmul import BLOCK
from bench.providers import calls, departures, limits
from bench.providers.sglang.library import kernel, package

if TYPE_CHECKING:
    from torch import Tensor


def _cutlass() -> None:
    present = hasattr(package(), "fp8_blockwise_scaled_mm")
    limits.available(present, f"sglang-kernel {package().__version__} has no such matmul")
    limits.available(torch.cuda.get_device_capability() >= (9, 0), "needs sm_90 or later")


@kernel(
    "block_scaled_matmul",
    "fp8_blockwise_scaled_mm",
    setup=_cutlass,
    dtypes=limits.HALF_PRECISION,
    departures=departures.fp8_matmul,
)
def block_scaled_matmul(
    a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, dtype: torch.dtype
) -> Any:
    for matrix in (a, b, b_scales):
        limits.dense_matrix(matrix)
    limits.aligned(a, b)
    limits.whole_groups(a, BLOCK)
    limits.require(len(b) % BLOCK == 0, "needs a multiple of 128 columns")
    a_scales = calls.column_major(a_scales)
    return package().fp8_blockwise_scaled_mm(a, b.T, a_scales, b_scales.T, dtype)
