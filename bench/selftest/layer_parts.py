"""Correct implementations of the layer's ops whose steps can be swapped, one at a time."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.ops.gemm.block_scaled_matmul import BLOCK
from bench.providers.pytorch import rotate, unpaged
from bench.selftest.parts import Step

if TYPE_CHECKING:
    from torch import Tensor

ADD, SILU, TOKEN, MATMUL = "add_rms_norm", "silu_and_mul", "token_quant", "block_scaled_matmul"
ROTARY, TOPK, ATTENTION, EXCHANGE = (
    "rotary_embedding",
    "topk_softmax",
    "paged_attention",
    "all_to_all",
)


def residual_norm(
    add: Step = lambda x, residual: x.float() + residual,
    energy: Step = lambda h, dtype: h.square().mean(-1, keepdim=True),
    weigh: Step = lambda normal, weight: normal * weight,
) -> Step:
    def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> Any:
        h = add(x, residual).float()
        return weigh(h / (energy(h, x.dtype) + eps).sqrt(), weight).to(x.dtype), h.to(x.dtype)

    return add_rms_norm


def activation(gated: Step) -> Step:
    """`gated(gate, up)` works in float32."""
    return lambda x: gated(*x.float().tensor_split(2, -1)).to(x.dtype)


def blockwise(
    product: Step = lambda a, b: a @ b.T, keep: Step = lambda total, dtype: total
) -> Step:
    """Scales each block's product, as tensor-core kernels do."""

    def matmul(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, dtype: Any) -> Any:
        total = a_scales.new_zeros((*a.shape[:-1], len(b)))
        b_scales = b_scales.repeat_interleave(BLOCK, 0)[: len(b)]
        for n, pair in enumerate(zip(a.split(BLOCK, -1), b.split(BLOCK, -1), strict=True)):
            scales = a_scales[..., n, None] * b_scales[:, n]
            total = keep(total + product(*(codes.float() for codes in pair)) * scales, dtype)
        return total.to(dtype)

    return matmul


def rotation(angles: Step) -> Step:
    """`angles(cos_sin, positions)` also decides the dtype of the arithmetic."""
    return lambda query, key, positions, cos_sin, *style: tuple(
        rotate(x, angles(cos_sin, positions), *style) for x in (query, key)
    )


def router(
    softmax: Step = lambda logits: logits.softmax(-1),
    choose: Step = lambda logits, k: logits.topk(k).indices,
) -> Step:
    def topk_softmax(logits: Tensor, k: int, renormalize: bool) -> Any:
        ids = choose(logits.float(), k)
        weights = softmax(logits.float()).gather(-1, ids)
        return weights * (weights.sum(-1, True).reciprocal() if renormalize else 1), ids.int()

    return topk_softmax


def attention(
    mix: Step = lambda scores, values, dtype: scores.softmax(-1) @ values,
    hide: Step = lambda values, past: values.masked_fill(past, 0),
    score: Step = lambda queries, keys, dtype: queries @ keys.mT,
) -> Step:
    def paged_attention(*arguments: Any) -> Any:
        *tensors, scale = arguments
        (queries, keys, values, past), dtype = unpaged(*tensors), tensors[0].dtype
        scores = (score(queries, keys, dtype) * scale).masked_fill(past, -math.inf)
        return mix(scores, hide(values, past.mT), dtype).flatten(1).to(dtype)

    return paged_attention


def online(tile: int, rescales: bool = True) -> Step:
    """Softmax in one pass, with the weights rounded to the dtype, as flash attention does it."""

    def mix(scores: Tensor, values: Tensor, dtype: Any) -> Any:
        peak, total, mixed = (
            scores[..., :1],
            torch.zeros_like(scores[..., :1]),
            0 * values[..., :1, :],
        )
        for part, rows in zip(scores.split(tile, -1), values.split(tile, -2), strict=True):
            earlier, peak = peak, torch.maximum(peak, part.amax(-1, keepdim=True))
            fade = (earlier - peak).exp()
            weights = torch.exp2(part * math.log2(math.e) - peak * math.log2(math.e))
            total = total * fade + weights.sum(-1, keepdim=True)
            mixed = mixed * (fade if rescales else 1) + weights.to(dtype).float() @ rows
        return mixed / total

    return mix
