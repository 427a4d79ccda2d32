"""Planted faults and correct variants of plain attention, in decoding and in prefill."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.providers.attention_calls import Call
from bench.providers.pytorch.attention import Padded, visible
from bench.selftest.catalogue import fault
from bench.selftest.parts import as_if_dense, cached_by_address, offsets_wrap
from bench.selftest.tiled_attention import (
    DECODE,
    PREFILL,
    Tiled,
    capped,
    joined,
    locates,
    misreads,
    misses,
    planted,
    products,
    variant,
)

if TYPE_CHECKING:
    from torch import Tensor

_SCORES = {"rounds": ("scores",)}
_PLAIN = r"/(7x523|300x3x0)x2x128"
_PAGED = r"/(7x523|131x4x700)x2x128"
_LONGEST = "x1310(72|69)x"


def _scores_in_dtype(call: Call, part: Padded) -> Any:
    """As a model's own code does it: each matmul gives the dtype."""
    return capped(call, products(call, part).to(call.query.dtype) * call.scale).float()


def _query_scaled_first(call: Call, part: Padded) -> Any:
    query = (part.query.float() * call.scale).to(call.query.dtype)
    return _scores_in_dtype(call._replace(scale=1.0), part._replace(query=query))


def _coarse_tanh(call: Call, part: Padded) -> Any:
    """As coarse as the GPU's instruction, which 16-bit kernels use."""

    def tanh(x: Tensor) -> Tensor:
        return x.tanh() * (1 + 2**-11 * (x * 64).sin() * (call.query.itemsize == 2))

    return capped(call, products(call, part) * call.scale, tanh)


def _rounded(mixed: Tensor, total: Tensor, dtype: Any) -> Tensor:
    return (mixed / total.masked_fill(total == 0, 1)).to(dtype).float()


variant("online", Tiled(tile=48, score=_coarse_tanh))
variant("rounded_partitions", Tiled(tile=256, split=256, finish=_rounded))
variant("rounds_scores", Tiled(tile=4096, score=_scores_in_dtype), departures=_SCORES)
variant(
    "rounds_query",
    Tiled(tile=4096, score=_query_scaled_first),
    departures={"rounds": ("query", "scores")},
)


def _heads_interleaved(call: Call) -> Any:
    """Query head h reads key head h % heads, not h // group."""
    heads = call.keys.shape[-2]
    order = torch.arange(call.query.shape[1]).view(-1, heads).T.flatten()
    found = Tiled()(call._replace(query=call.query[:, order]))
    return found if call.lse else found[:, order.argsort()]


def _newest(call: Call, part: Padded) -> Tensor:
    return (part.positions == part.own) & (part.own > 0)


def _counted_twice(call: Call, scores: Tensor, seen: Tensor) -> Tensor:
    """Two splits of a long context overlap by a token."""
    scores[..., 98_304:98_305] += math.log(2)
    return scores.masked_fill(~seen, -math.inf)


def _splits_weigh_the_same(results: Tensor, totals: Tensor) -> tuple[Tensor, Tensor]:
    return joined(results, totals.masked_fill(totals.isfinite(), 0))


def _many_heads_lose_a_tile(call: Call, part: Padded) -> Tensor:
    """Only a real model has this many heads, and takes the path that is tuned for them."""
    tuned = call.keys.shape[-2] >= 4 and call.query.shape[1] >= 32
    return (part.positions // 32 == 3) & tuned


def _starts_cached() -> Tiled:
    """The plan is made once for a tensor of starts, as if a graph had left the planning out."""
    held: list[Tensor] = []

    def starts(call: Call) -> Tensor:
        if not held or held[0] is not call.query_starts:
            held[:] = call.query_starts, call.query_starts.clone()
        return held[1]

    return misreads(query_starts=starts)


planted(1, "scale_from_head_size", misreads(scale=lambda c: c.query.shape[-1] ** -0.5), "gain2")
planted(16, "scale_slightly_off", misreads(scale=lambda call: call.scale * 1.003), "ladder")
planted(1, "sum_not_rescaled", Tiled(tile=64, rescale=lambda mixed, fade: mixed), _PLAIN)
planted(1, "splits_weigh_the_same", Tiled(split=2048, join=_splits_weigh_the_same), "x4099x")
planted(2, "scores_in_dtype", Tiled(score=_scores_in_dtype), "scales|outlier|large")
planted(2, "peak_not_subtracted", Tiled(shift=torch.zeros_like), "ladder")
planted(3, "block_offset", misreads(values=lambda call: offsets_wrap(call.values)), "value.*far")
planted(4, "newest_token_missed", misses(_newest), _PLAIN)
planted(4, "eight_partitions", misses(lambda call, part: part.positions >= 2048), "x4099x")
planted(
    4,
    "first_taken_for_longest",
    misreads(lengths=lambda c: c.lengths.minimum(c.lengths[:1])),
    "9x255x|259x9",
)
planted(16, "one_token_of_128k_lost", misses(lambda call, part: part.positions == 77_777), _LONGEST)
planted(16, "one_token_of_128k_twice", Tiled(hide=_counted_twice), _LONGEST)
planted(
    4,
    "many_heads_lose_a_tile",
    misses(_many_heads_lose_a_tile),
    "x8x128-.*group[48]",
    suite="models",
)
planted(
    4,
    "rounds_scores_and_misses_a_token",
    replace(misses(_newest), score=_scores_in_dtype),
    _PLAIN,
    departures=_SCORES,
)
planted(5, "query_assumed_dense", misreads(query=lambda c: as_if_dense(c.query)), r"query\.sliced")
planted(6, "reads_a_vacant_slot", misreads(lengths=lambda call: call.lengths + 1), _PAGED)
planted(7, "heads_interleaved", _heads_interleaved, _PLAIN)
fault(8, DECODE, "lengths_cached", cached_by_address(DECODE, 4), "again")
planted(8, "query_starts_cached", _starts_cached(), "x3x.*again", (PREFILL,))


# Block tables.


def _shift_and_mask(tables: Tensor, positions: Tensor, block: int) -> tuple[Tensor, Tensor]:
    return tables[:, positions >> (block - 1).bit_length()], positions & (block - 1)


def _one_block_for_a_tile(tables: Tensor, positions: Tensor, block: int) -> tuple[Tensor, Tensor]:
    """Right as long as a block is smaller than the tile of 32, or a multiple of it."""
    first = positions - positions % 32 * (block > 32)
    return tables[:, first // block], positions - first // block * block


def _in_a_run(tables: Tensor, positions: Tensor, block: int) -> tuple[Tensor, Tensor]:
    return tables[:, :1] + positions // block, positions % block


def _full_last_block_lost(call: Call, part: Padded) -> Tensor:
    """The last block is taken to hold `length % block` tokens."""
    block = 1 if call.block_tables is None else call.keys.shape[1]
    return (part.positions >= part.lengths - block) & (part.lengths % block == 0) & (block > 1)


def _cascade_loses_a_token(call: Call, part: Padded) -> Tensor:
    """A long prefix of the whole batch gets a pass of its own, and the rest starts a token late."""
    tables, block = call.block_tables, call.keys.shape[1]
    assert tables is not None
    common = (tables == tables[:1]).all(0).cumprod(0).sum()
    prefix = torch.minimum(common, call.lengths.min() // block) * block
    return (part.positions == prefix) & (prefix >= 256) & (len(tables) >= 8)


planted(1, "blocks_by_shift_and_mask", locates(_shift_and_mask), "block544")
planted(
    3, "block_number_in_16_bits", locates(lambda t, p, b: (t[:, p // b] % 65536, p % b)), "pool"
)
planted(3, "place_in_8_bits", locates(lambda t, p, b: (t[:, p // b], p % b % 256)), "block544")
planted(4, "tile_assumed_in_one_block", locates(_one_block_for_a_tile), "block48")
planted(4, "full_last_block_lost", misses(_full_last_block_lost), "9x512x|259x9")
planted(
    5,
    "table_assumed_dense",
    misreads(block_tables=lambda call: as_if_dense(call.block_tables) % len(call.keys)),
    r"tables\.sliced",
)
planted(
    6, "masks_by_multiplying", Tiled(load=lambda c, p: p.values.float() * p.stored), "vacant_nan"
)
planted(4, "cascade_loses_a_token", misses(_cascade_loses_a_token), "common_prefix", (DECODE,))
planted(7, "blocks_assumed_in_a_run", locates(_in_a_run), _PAGED)


# Causal masks and ragged batches.


def _aligned_with_the_first_key(call: Call, part: Padded) -> Tensor:
    """As `is_causal` has it in SDPA. A chunk then sees only the start of its sequence."""
    return visible(call, part._replace(own=part.own - part.own[..., :1, :]))


def _diagonal_tile_unmasked(call: Call, part: Padded) -> Tensor:
    """A tile needs the mask only if it crosses the diagonal, which is misjudged for a chunk."""
    misjudged = (part.own[..., :1, :] % 64 == 63) & (part.own % 64 == 63)
    return visible(call, part._replace(own=part.own + misjudged))


def _last_sequences_unwritten(call: Call, result: Any) -> Any:
    """The second axis of a grid holds 65,535 blocks."""
    if len(call.lengths) > 65_535:
        result[int(call.query_starts[65_535]) :] = 0
    return result


def _whole_tiles_of_queries(call: Call) -> int:
    return call.max_queries // 64 * 64 or call.max_queries


def _neighbours_values(call: Call, part: Padded) -> Tensor:
    """A tile runs on into the next sequence, whose NaN a weight of zero does not hide."""
    if call.block_tables is None:
        return part.values.float()
    return torch.where(part.stored, part.values.float(), 0.0)


_ONLY = (PREFILL,)
planted(1, "always_causal", misreads(causal=lambda call: True), "causal0", _ONLY)
planted(1, "aligned_with_the_first_key", Tiled(sees=_aligned_with_the_first_key), _PAGED, _ONLY)
planted(
    4,
    "sees_the_next_token",
    Tiled(sees=lambda call, part: visible(call, part._replace(own=part.own + 1))),
    _PLAIN,
    _ONLY,
)
planted(4, "diagonal_tile_unmasked", Tiled(sees=_diagonal_tile_unmasked), "130x1x255x", _ONLY)
planted(4, "last_queries_lost", misreads(max_queries=_whole_tiles_of_queries), _PLAIN, _ONLY)
planted(4, "grid_limit", Tiled(write=_last_sequences_unwritten), "65537x")
planted(6, "nan_of_the_next_sequence", Tiled(load=_neighbours_values), r"nonfinite\.value", _ONLY)
planted(
    7, "keys_start_with_queries", misreads(key_starts=lambda c: c.query_starts), "x2x200x", _ONLY
)
