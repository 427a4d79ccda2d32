"""Planted faults and correct variants of the matmul of FP8 codes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bench.ops.gemm.block_scaled_matmul import BLOCK
from bench.providers.pytorch import dequantised
from bench.selftest.catalogue import correct, fault
from bench.selftest.parts import (
    Part,
    as_if_dense,
    before,
    chop,
)

if TYPE_CHECKING:
    from torch import Tensor

MATMUL = "block_scaled_matmul"


def blockwise(
    product: Part = lambda a, b: a @ b.T, keep: Part = lambda total, dtype: total
) -> Part:
    """Scales each block's product, as tensor-core kernels do."""

    def matmul(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, dtype: Any) -> Any:
        total = a_scales.new_zeros((*a.shape[:-1], len(b)))
        b_scales = b_scales.repeat_interleave(BLOCK, 0)[: len(b)]
        for n, pair in enumerate(zip(a.split(BLOCK, -1), b.split(BLOCK, -1), strict=True)):
            scales = a_scales[..., n, None] * b_scales[:, n]
            total = keep(total + product(*(codes.float() for codes in pair)) * scales, dtype)
        return total.to(dtype)

    return matmul


def _dequantises_to_dtype(
    a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, dtype: Any
) -> Any:
    left, right = dequantised(a, a_scales).to(dtype), dequantised(b, b_scales, 128).to(dtype)
    return (left.float() @ right.float().T).to(dtype)


def _whole_tiles(a: Tensor, b: Tensor) -> Tensor:
    depth = a.shape[-1] // 16 * 16
    return a[..., :depth] @ b[:, :depth].T


def _codes_flushed(a: Tensor) -> Tensor:
    return (a.float() * (a.float().abs() >= 2**-6)).to(a.dtype)


fault(1, MATMUL, "total_in_dtype", blockwise(keep=lambda total, dtype: total.to(dtype)), "swing")
fault(1, MATMUL, "dequantises_to_dtype", _dequantises_to_dtype, "84x512")
fault(
    1, MATMUL, "undeclared_14_bits", blockwise(lambda a, b: chop(a @ b.T, 10)), "float32.*x(8|16)x"
)
fault(2, MATMUL, "subnormal_codes_flushed", before(MATMUL, _codes_flushed), "subnormal")
fault(4, MATMUL, "k_tail", blockwise(_whole_tiles), "x203x")
fault(5, MATMUL, "scales_assumed_dense", before(MATMUL, as_if_dense, 2), r"a_scales\.transposed")
fault(7, MATMUL, "first_column_scale", before(MATMUL, lambda s: s[:1].expand_as(s), 3), "84x512")


def _narrow_tensor_core(a: Tensor, b: Tensor) -> Tensor:
    """Cuts the sum, and each step's addend, to 14 bits."""
    total = a.new_zeros((*a.shape[:-1], len(b)))
    for left, right in zip(a.split(32, -1), b.split(32, -1), strict=True):
        total = chop(total + chop(left @ right.T, 10), 10)
    return total


def _transposed(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, dtype: Any) -> Tensor:
    return (dequantised(b, b_scales, 128).flip(-1) @ dequantised(a, a_scales).flip(-1).mT).mT.to(
        dtype
    )


correct(MATMUL, "scales_each_block", blockwise())
correct(MATMUL, "transposed_backwards", _transposed)
correct(
    MATMUL,
    "declared_14_bits",
    blockwise(_narrow_tensor_core),
    departures={"fp8_accumulator_bits": 14},
)
