"""`aiter`, for the rest of a decoder layer."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from bench.ops.block_scaled_matmul import BLOCK
from bench.providers import calls, limits
from bench.providers.aiter import direct
from bench.providers.evidence import called, either

if TYPE_CHECKING:
    import torch
    from torch import Tensor


def _module(name: str) -> Any:
    return importlib.import_module(f"aiter.ops.{name}")


def _adapter(op: str, module: str, *kernels: str, **options: Any) -> Callable[..., Any]:
    """`kernels` are the functions of `module` that AITER compiles; one of them must be called."""
    load = partial(_module, module)
    evidence = either(*(called(f"AITER's {name}", load, name, False) for name in kernels))
    return direct(op, setup=load, evidence=evidence, **options)


@_adapter("add_rms_norm", "rmsnorm", "add_rmsnorm", "rmsnorm2d_fwd_with_add_opus")
def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    limits.contiguous_rows(x)
    limits.contiguous(residual)
    limits.contiguous(weight)
    output, total = x.new_empty(x.shape), x.new_empty(x.shape)
    _module("rmsnorm").rmsnorm2d_fwd_with_add(output, x, residual, total, weight, eps)
    return output, total


@_adapter("silu_and_mul", "activation", "silu_and_mul")
def silu_and_mul(x: Tensor) -> Any:
    return calls.silu_and_mul(_module("activation").silu_and_mul, x)(x)


# Its scale has no floor.
@_adapter(
    "token_quant", "quant", "dynamic_per_token_scaled_quant", departures={"scale_floor": 2.0**-149}
)
def token_quant(x: Tensor) -> Any:
    from aiter import dtypes

    limits.half_precision(x.dtype)
    limits.contiguous(x)
    limits.require(x.shape[-1] not in (32, 64, 128), "hands this width to its group_quant kernel")
    return _module("quant").per_token_quant_hip(x, quant_dtype=dtypes.fp8)


@_adapter(
    "block_scaled_matmul", "gemm_op_a8w8", "gemm_a8w8_blockscale_ck", "gemm_a8w8_blockscale_cktile"
)
def block_scaled_matmul(
    a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, dtype: torch.dtype
) -> Any:
    gemms = _module("gemm_op_a8w8")
    limits.require(gemms._hip_blockscale_supported(), "has no such HIP kernel for this GPU")
    limits.half_precision(dtype)
    for matrix in (a, b, a_scales, b_scales):
        limits.dense_matrix(matrix)
    limits.whole_groups(a, BLOCK)
    limits.require(len(b) % 16 == 0, "needs a multiple of 16 columns")
    return gemms.gemm_a8w8_blockscale(a, b, a_scales, b_scales, dtype)


@_adapter(
    "rotary_embedding", "rope", "rope_cached_positions_2c_fwd_impl", departures={"in_place": True}
)
def rotary_embedding(
    query: Tensor, key: Tensor, positions: Tensor, cos_sin: Tensor, head_size: int, neox: bool
) -> tuple[Tensor, Tensor]:
    limits.contiguous_rows(query)
    limits.contiguous_rows(key)
    limits.contiguous(positions)
    turning = (
        x.unflatten(1, (x.shape[1] // head_size, head_size))[None, ..., : cos_sin.shape[1]]
        for x in (query, key)
    )
    cos, sin = (half.contiguous() for half in cos_sin[:, None, None].chunk(2, -1))
    _module("rope").rope_cached_positions_2c_fwd_inplace(
        *turning, cos, sin, positions[None], int(not neox), True, False
    )
    return query, key


@_adapter("topk_softmax", "moe_op", "_topk_softmax")
def topk_softmax(logits: Tensor, k: int, renormalize: bool) -> Any:
    return calls.topk_softmax(_module("moe_op").topk_softmax, logits)(logits, k, renormalize)


_ATTENTION = "triton.attention.unified_attention"


@_adapter("paged_attention", _ATTENTION, "unified_attention", name="aiter.triton")
def paged_attention(*arguments: Any) -> Any:
    limits.half_precision(arguments[0].dtype)
    return calls.unified_attention(_module(_ATTENTION).unified_attention, *arguments)(*arguments)
