"""`torch`, for the rest of a decoder layer. Nothing here waits for the device."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from bench.lazy import torch
from bench.ops.gemm.block_scaled_matmul import BLOCK
from bench.providers import limits
from bench.providers.pytorch import group_quant
from bench.registry import provider

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup


@provider("add_rms_norm", name="torch")
def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    h = x.float() + residual
    scale = torch.rsqrt(h.square().mean(-1, keepdim=True) + eps)
    return (h * scale).mul_(weight).to(x.dtype), h.to(x.dtype)


@provider("silu_and_mul", name="torch")
def silu_and_mul(x: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    return torch.nn.functional.silu(x[..., :half].float()).mul_(x[..., half:]).to(x.dtype)


@provider("token_quant", name="torch", factory=True)
def token_quant(*_: object) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    quantise = group_quant()
    return lambda x: quantise(x, x.shape[-1])


def dequantised(codes: Tensor, scales: Tensor, rows_per_scale: int = 1) -> Tensor:
    if rows_per_scale > 1:
        scales = scales.repeat_interleave(rows_per_scale, 0)[: codes.shape[0]]
    return codes.float().mul_(scales.repeat_interleave(BLOCK, -1)[..., : codes.shape[-1]])


@provider("block_scaled_matmul", name="torch")
def block_scaled_matmul(
    a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, dtype: torch.dtype
) -> Tensor:
    return (dequantised(a, a_scales) @ dequantised(b, b_scales, BLOCK).T).to(dtype)


def rotate(x: Tensor, angles: Tensor, head_size: int, neox: bool) -> Tensor:
    """In the dtype of `angles`, which holds each token's cosines and then its sines."""
    turning, half = angles.shape[-1], angles.shape[-1] // 2
    cos, sin = angles.unsqueeze(-2).chunk(2, -1)
    heads = x.reshape(*x.shape[:-1], x.shape[-1] // head_size, head_size)
    if neox:
        first, second = heads[..., :half], heads[..., half:turning]
    else:
        first, second = heads[..., :turning:2], heads[..., 1:turning:2]
    pairs = [(first * cos - second * sin).to(x.dtype), (second * cos + first * sin).to(x.dtype)]
    turned = pairs if neox else [torch.stack(pairs, -1).flatten(-2)]
    return torch.cat([*turned, heads[..., turning:]], -1).flatten(-2)


@provider("rotary_embedding", name="torch")
def rotary_embedding(
    query: Tensor, key: Tensor, positions: Tensor, cos_sin: Tensor, head_size: int, neox: bool
) -> tuple[Tensor, Tensor]:
    angles = cos_sin[positions].float()
    return rotate(query, angles, head_size, neox), rotate(key, angles, head_size, neox)


@provider("topk_softmax", name="torch")
def topk_softmax(logits: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    weights, ids = logits.float().softmax(-1).topk(k)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, ids.int()


def unpaged(
    query: Tensor, key_cache: Tensor, value_cache: Tensor, block_tables: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Float32 queries, keys and values as (sequence, key head, ...), and what is past the end."""
    heads, head_size = key_cache.shape[2:]
    keys, values = (
        cache[block_tables.long()].flatten(1, 2).transpose(1, 2).float()
        for cache in (key_cache, value_cache)
    )
    past = torch.arange(keys.shape[2], device=query.device) >= lengths[:, None, None, None]
    group = query.shape[1] // (heads * head_size)
    return query.float().reshape(query.shape[0], heads, group, head_size), keys, values, past


@provider("paged_attention", name="torch")
def paged_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_tables: Tensor,
    lengths: Tensor,
    scale: float,
) -> Tensor:
    queries, keys, values, past = unpaged(query, key_cache, value_cache, block_tables, lengths)
    weights = (queries @ keys.mT * scale).masked_fill(past, -math.inf).softmax(-1)
    return (weights @ torch.where(past.mT, 0.0, values)).flatten(1).to(query.dtype)


@provider("cache_write", name="torch")
def cache_write(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slots: Tensor,
    key_scale: Tensor,
    value_scale: Tensor,
) -> None:
    for new, cache, scale in ((key, key_cache, key_scale), (value, value_cache, value_scale)):
        scatter(cache, for_cache(new, cache, scale), slots)


def for_cache(new: Tensor, cache: Tensor, scale: Tensor) -> Tensor:
    if cache.itemsize > 1:
        return new
    largest = torch.finfo(cache.dtype).max
    return (new.float() / scale).clamp(-largest, largest)


def scatter(cache: Tensor, new: Tensor, slots: Tensor) -> None:
    """Each slot looks up its token, so that no shape depends on how many are padding."""
    if not len(new):
        return
    count, tokens = cache.shape[0] * cache.shape[1], torch.arange(len(new), device=new.device)
    sources = slots.new_full((count + 1,), -1).scatter(
        0, torch.where(slots < 0, count, slots), tokens
    )
    sources = sources[:count].view(cache.shape[:2])
    written = (sources >= 0)[..., None, None]
    cache.copy_(torch.where(written, new[sources.clamp_min(0)], cache.to(new.dtype)))


@provider("all_to_all", name="torch")
def all_to_all(x: Tensor, send: list[int], receive: list[int], group: ProcessGroup) -> Tensor:
    received = x.new_empty((sum(receive), *x.shape[1:]))
    if x.device.type == "xla":
        limits.require(len({*send, *receive}) == 1, "torch-xla takes only even splits")
        limits.require(not getattr(group, "_mesh", None), "torch-xla exchanges within the world")
        send = receive = []
    torch.distributed.all_to_all_single(received, x.contiguous(), receive, send, group=group)
    return received
