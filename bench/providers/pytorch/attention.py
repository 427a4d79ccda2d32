"""Attention over a paged cache, and writes to that cache."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from bench.lazy import torch
from bench.registry import provider

if TYPE_CHECKING:
    from torch import Tensor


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
