"""Writes to a paged cache: planted faults and correct variants."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.model.results import Kind
from bench.providers.pytorch import for_cache, scatter
from bench.selftest.catalogue import correct, fault

if TYPE_CHECKING:
    from torch import Tensor

OP = "cache_write"


def writer(
    store: Callable[[Tensor, Tensor, Tensor], object] = scatter,
    encode: Callable[[Tensor, Tensor, Tensor], Tensor] = for_cache,
) -> Callable[..., None]:
    def write(*tensors: Tensor) -> None:
        key, value, key_cache, value_cache, slots, key_scale, value_scale = tensors
        store(key_cache, encode(key, key_cache, key_scale), slots)
        store(value_cache, encode(value, value_cache, value_scale), slots)

    return write


def _by_index(cache: Tensor, new: Tensor, slots: Tensor) -> None:
    blocks, places = slots.div(cache.shape[1], rounding_mode="floor"), slots % cache.shape[1]
    codes = new.to(cache.dtype).contiguous()
    integers = getattr(torch, f"int{8 * cache.itemsize}")
    cache.view(integers)[blocks, places] = codes.view(integers)


def _real_tokens_by_index(cache: Tensor, new: Tensor, slots: Tensor) -> None:
    _by_index(cache, new[slots >= 0], slots[slots >= 0])


def _by_reciprocal(new: Tensor, cache: Tensor, scale: Tensor) -> Tensor:
    if cache.itemsize > 1:
        return new
    return for_cache(new.float() * scale.reciprocal(), cache, torch.ones_like(scale))


def _blocks_of_16(cache: Tensor, new: Tensor, slots: Tensor) -> None:
    moved = (slots // 16 * cache.shape[1] + slots % 16) % (cache.shape[0] * cache.shape[1])
    scatter(cache, new, torch.where(slots < 0, slots, moved))


def _whole_vectors_only(cache: Tensor, new: Tensor, slots: Tensor) -> None:
    width = new.shape[-1] // 8 * 8
    scatter(cache[..., :width], new[..., :width], slots)


def _one_scale_for_both(*tensors: Tensor) -> None:
    writer()(*tensors[:-1], tensors[-2])


def _unsaturated(new: Tensor, cache: Tensor, scale: Tensor) -> Tensor:
    if cache.itemsize > 1:
        return new
    quotient = new.float() / scale
    return quotient.masked_fill(quotient.abs() > 1.1 * torch.finfo(cache.dtype).max, torch.nan)


def _clears_the_key(key: Tensor, *others: Any) -> None:
    writer()(key, *others)
    key.zero_()


correct(OP, "by_index", writer(store=_real_tokens_by_index))
correct(OP, "by_reciprocal", writer(encode=_by_reciprocal))
fault(1, OP, "one_scale_for_both", _one_scale_for_both, "fp8")
fault(2, OP, "does_not_saturate", writer(encode=_unsaturated), "large.*fp8")
fault(4, OP, "whole_vectors_only", writer(store=_whole_vectors_only), "x203")
fault(
    4, OP, "grid_of_65535", writer(lambda c, new, s: scatter(c, new[:65535], s[:65535])), "/65537x"
)
fault(5, OP, "blocks_of_16", writer(store=_blocks_of_16), "block8")
fault(5, OP, "writes_a_copy", writer(lambda c, *rest: scatter(c.contiguous(), *rest)), r"cache\.")
fault(6, OP, "padding_goes_to_the_last_slot", writer(store=_by_index), "/42x")
fault(6, OP, "clears_the_key", _clears_the_key, "/42x", Kind.INPUT_MODIFIED)
