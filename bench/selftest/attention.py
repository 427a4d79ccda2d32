"""Planted faults and correct variants of attention."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.providers.pytorch import unpaged
from bench.selftest.catalogue import correct, fault
from bench.selftest.parts import (
    CORRECT,
    Part,
    as_if_dense,
    before,
    cached_by_address,
    offsets_wrap,
)

if TYPE_CHECKING:
    from torch import Tensor

ATTENTION = "paged_attention"


def attention(
    mix: Part = lambda scores, values, dtype: scores.softmax(-1) @ values,
    hide: Part = lambda values, past: values.masked_fill(past, 0),
    score: Part = lambda queries, keys, dtype: queries @ keys.mT,
) -> Part:
    def paged_attention(*arguments: Any) -> Any:
        *tensors, scale = arguments
        (queries, keys, values, past), dtype = unpaged(*tensors), tensors[0].dtype
        scores = (score(queries, keys, dtype) * scale).masked_fill(past, -math.inf)
        return mix(scores, hide(values, past.mT), dtype).flatten(1).to(dtype)

    return paged_attention


def online(tile: int, rescales: bool = True) -> Part:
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


def _heads_interleaved(query: Tensor, key_cache: Tensor, *rest: Any) -> Any:
    """Query head h reads key head h % heads, not h // group."""
    heads, size = key_cache.shape[2:]
    group = query.shape[1] // (heads * size)
    regrouped = query.unflatten(1, (group, heads, size)).transpose(1, 2).flatten(1)
    result = CORRECT[ATTENTION](regrouped, key_cache, *rest)
    return result.unflatten(1, (heads, group, size)).transpose(1, 2).flatten(1)


def _scores_in_dtype(queries: Tensor, keys: Tensor, dtype: Any) -> Tensor:
    return (queries @ keys.mT).to(dtype).float()


def _blocks_in_a_run(tables: Tensor) -> Tensor:
    steps = torch.arange(tables.shape[1], device=tables.device)
    return (tables[:, :1] + steps) % tables.shape[1]


def _eager_attention(scales_query: bool = False) -> Part:
    """As a model's own code does it: each matmul gives the dtype."""

    def paged_attention(*arguments: Any) -> Any:
        *tensors, scale = arguments
        (queries, keys, values, past), dtype = unpaged(*tensors), tensors[0].dtype
        if scales_query:
            queries, scale = (queries * scale).to(dtype).float(), 1.0
        scores = ((queries @ keys.mT).to(dtype) * scale).masked_fill(past, -math.inf)
        weights = scores.float().softmax(-1).to(dtype).float()
        return (weights @ values.masked_fill(past.mT, 0)).flatten(1).to(dtype)

    return paged_attention


def _misses_newest_token(*arguments: Any) -> Any:
    return _eager_attention()(*arguments[:4], (arguments[4] - 1).clamp_min(1), arguments[5])


_SCORES = {"rounds": ("scores",)}


fault(
    1,
    ATTENTION,
    "scale_from_head_size",
    lambda *a: CORRECT[ATTENTION](*a[:-1], a[1].shape[-1] ** -0.5),
    "gain2",
)
fault(1, ATTENTION, "sum_not_rescaled", attention(online(64, rescales=False)), "7x523")
fault(2, ATTENTION, "scores_in_dtype", attention(score=_scores_in_dtype), "scales|outlier|large")
fault(3, ATTENTION, "block_offset", before(ATTENTION, offsets_wrap, 2), "far")
fault(
    4,
    ATTENTION,
    "newest_token_missed",
    before(ATTENTION, lambda n: (n - 1).clamp_min(1), 4),
    "5x70",
)
fault(4, ATTENTION, "eight_partitions", before(ATTENTION, lambda n: n.clamp_max(2048), 4), "x4100")
fault(
    4,
    ATTENTION,
    "rounds_scores_and_misses_a_token",
    _misses_newest_token,
    "5x70",
    departures=_SCORES,
)
fault(
    5,
    ATTENTION,
    "table_assumed_dense",
    before(ATTENTION, lambda t: as_if_dense(t).abs(), 3),
    r"tables\.",
)
fault(
    6,
    ATTENTION,
    "masks_by_multiplying",
    attention(hide=lambda values, past: values * ~past),
    "vacant_nan",
)
fault(6, ATTENTION, "reads_a_vacant_slot", before(ATTENTION, lambda n: n + 1, 4), "5x70")
fault(7, ATTENTION, "heads_interleaved", _heads_interleaved, "7x523")
fault(7, ATTENTION, "blocks_assumed_in_a_run", before(ATTENTION, _blocks_in_a_run, 3), "7x523")
fault(8, ATTENTION, "lengths_cached", cached_by_address(ATTENTION, 4), "again")


def _rounded_partitions(scores: Tensor, values: Tensor, dtype: Any) -> Tensor:
    pieces = list(zip(scores.split(256, -1), values.split(256, -2), strict=True))
    shares = torch.stack([part.logsumexp(-1, keepdim=True) for part, _ in pieces]).softmax(0)
    results = [part.softmax(-1).nan_to_num(0).to(dtype).float() @ rows for part, rows in pieces]
    return (torch.stack(results).to(dtype) * shares).sum(0)


correct(ATTENTION, "online", attention(online(32)))
correct(ATTENTION, "rounded_partitions", attention(_rounded_partitions))
correct(ATTENTION, "rounds_scores", _eager_attention(), departures=_SCORES)
correct(
    ATTENTION, "rounds_query", _eager_attention(True), departures={"rounds": ("query", "scores")}
)
