"""Faults in the ops that complete a decoder layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.model.results import Kind
from bench.providers.pytorch import dequantised
from bench.selftest.catalogue import fault
from bench.selftest.layer_parts import (
    ADD,
    ATTENTION,
    EXCHANGE,
    MATMUL,
    ROTARY,
    SILU,
    TOKEN,
    TOPK,
    activation,
    attention,
    blockwise,
    online,
    residual_norm,
    rotation,
    router,
)
from bench.selftest.parts import (
    CORRECT,
    Step,
    after,
    as_if_dense,
    before,
    cached_by_address,
    chop,
    lose_tail,
    offsets_wrap,
    per_token,
)

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup


def _of(op: str) -> Callable[..., None]:
    return lambda kind, *details: fault(kind, op, *details)


def _returns_old_residual(x: Tensor, residual: Tensor, *rest: Any) -> Any:
    return CORRECT[ADD](x, residual, *rest)[0], residual.clone()


def _squares_in_dtype(h: Tensor, dtype: Any) -> Tensor:
    return h.square().to(dtype).float().mean(-1, keepdim=True)


def _first_8192(h: Tensor, _: object) -> Tensor:
    return h[..., :8192].square().sum(-1, True) / h.shape[-1]


_add = _of(ADD)
_add(1, "eps_fixed", before(ADD, lambda _: 1e-6, 3), "eps0.01")
_add(1, "returns_old_residual", _returns_old_residual, "83x768")
_add(1, "subtracts_mean", residual_norm(energy=lambda h, _: h.var(-1, False, True)), "positive")
_add(2, "squares_in_dtype", residual_norm(energy=_squares_in_dtype), "/float16.*large")
_add(4, "one_block_only", residual_norm(energy=_first_8192), "x8193")
_add(5, "residual_assumed_dense", before(ADD, as_if_dense, 1), r"residual\.")
_add(
    6,
    "residual_in_place",
    after(ADD, lambda _, x, r, *__: r.add_(x)),
    "83x768",
    Kind.INPUT_MODIFIED,
)

_silu = _of(SILU)
_silu(1, "quick_gelu", activation(lambda g, up: g * (1.702 * g).sigmoid() * up), "83x512")
_silu(1, "sigmoid_in_half", activation(lambda g, up: g * g.sigmoid().half() * up), "83x512")
_silu(2, "exp_overflows", activation(lambda g, up: g * (g.exp() / (1 + g.exp())) * up), "positive")
_silu(2, "gate_clamped", activation(lambda g, up: g.clamp_max(7) * g.sigmoid() * up), "scales")
_silu(3, "row_offset", before(SILU, offsets_wrap), "far")
_silu(4, "vector_tail", after(SILU, lose_tail(), lambda x: x.shape[-1] % 16 == 2), "x(9|17)-")
_silu(5, "storage_order", before(SILU, as_if_dense), r"x\.sliced")
_silu(7, "halves_swapped", activation(lambda up, g: g * g.sigmoid() * up), "83x512")


def _peak_of_tensor(groups: Tensor) -> Tensor:
    peaks = groups.abs().amax(-1)
    return peaks.amax().expand_as(peaks) if peaks.numel() else peaks


_token = _of(TOKEN)
_token(1, "truncates", per_token(encode=lambda q, fp8: chop(q, 20).to(fp8)), "83x1024")
_token(2, "signed_peak", per_token(peak=lambda groups: groups.amax(-1).abs()), "negative")
_token(2, "no_floor", per_token(scale=lambda peak, largest: peak / largest), "blank")
_token(4, "one_block_only", per_token(peak=lambda g: g[..., :16384].abs().amax(-1)), "x16385")
_token(5, "storage_order", before(TOKEN, as_if_dense), r"x\.padded")
_token(7, "one_scale_for_all", per_token(peak=_peak_of_tensor), "83x1024")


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


_matmul = _of(MATMUL)
_matmul(1, "total_in_dtype", blockwise(keep=lambda total, dtype: total.to(dtype)), "swing")
_matmul(1, "dequantises_to_dtype", _dequantises_to_dtype, "84x512")
_matmul(1, "undeclared_14_bits", blockwise(lambda a, b: chop(a @ b.T, 10)), "float32.*x(8|16)x")
_matmul(2, "subnormal_codes_flushed", before(MATMUL, _codes_flushed), "subnormal")
_matmul(4, "k_tail", blockwise(_whole_tiles), "x203x")
_matmul(5, "scales_assumed_dense", before(MATMUL, as_if_dense, 2), r"a_scales\.transposed")
_matmul(7, "first_column_scale", before(MATMUL, lambda s: s[:1].expand_as(s), 3), "84x512")


def _backwards(cos_sin: Tensor, positions: Tensor) -> Tensor:
    cos, sin = cos_sin[positions].float().chunk(2, -1)
    return torch.cat([cos, -sin], -1)


def _zeroes_what_does_not_turn(result: Tensor, *arguments: Any) -> None:
    *_, cos_sin, head_size, _ = arguments
    result.view(-1, head_size)[:, cos_sin.shape[1] :] = 0


def _key_left_alone(query: Tensor, key: Tensor, *rest: Any) -> Any:
    turned = CORRECT[ROTARY](query, key, *rest)
    return turned if query.shape == key.shape else (turned[0], key.clone())


_rotary = _of(ROTARY)
_rotary(1, "turns_backwards", rotation(_backwards), "33x2x128")
_rotary(1, "table_in_bfloat16", before(ROTARY, lambda t: t.bfloat16(), 3), "33x2x128")
_rotary(3, "positions_in_16_bits", before(ROTARY, lambda p: p % 65536, 2), "table70001")
_rotary(4, "grouped_key_left_alone", _key_left_alone, "33x2x128")
_rotary(5, "key_assumed_dense", before(ROTARY, as_if_dense, 1), r"key\.sliced")
_rotary(6, "rest_of_head_lost", after(ROTARY, _zeroes_what_does_not_turn), "part2")
_rotary(7, "always_neox", before(ROTARY, lambda _: True, 5), "neox0")
_rotary(8, "positions_cached", cached_by_address(ROTARY, 2), "again")


def _first_of_equals(logits: Tensor, k: int) -> Tensor:
    """Finds each chosen value again, so a tie names one expert twice."""
    return (logits.unsqueeze(-2) == logits.topk(k).values.unsqueeze(-1)).int().argmax(-1)


def _among_256(logits: Tensor, k: int) -> Tensor:
    return logits[..., :256].topk(k).indices


def _ids_alone_sorted(*arguments: Any) -> Any:
    weights, ids = CORRECT[TOPK](*arguments)
    return weights, ids.sort().values


_topk = _of(TOPK)
_topk(1, "always_renormalizes", before(TOPK, lambda _: True, 2), "renormalize0")
_topk(1, "chooses_in_bfloat16", router(choose=lambda x, k: x.bfloat16().topk(k).indices), "float32")
_topk(2, "tie_chosen_twice", router(choose=_first_of_equals), "constant")
_topk(2, "peak_not_subtracted", router(lambda x: x.exp() / x.exp().sum(-1, True)), "positive")
_topk(4, "only_256_experts", router(choose=_among_256), "x320")
_topk(5, "storage_order", before(TOPK, as_if_dense), r"logits\.sliced")
_topk(7, "ids_alone_sorted", _ids_alone_sorted, "33x256")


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


_attention = _of(ATTENTION)
_attention(
    1,
    "scale_from_head_size",
    lambda *a: CORRECT[ATTENTION](*a[:-1], a[1].shape[-1] ** -0.5),
    "gain2",
)
_attention(1, "sum_not_rescaled", attention(online(64, rescales=False)), "7x523")
_attention(2, "scores_in_dtype", attention(score=_scores_in_dtype), "scales|outlier|large")
_attention(3, "block_offset", before(ATTENTION, offsets_wrap, 2), "far")
_attention(4, "newest_token_missed", before(ATTENTION, lambda n: (n - 1).clamp_min(1), 4), "5x70")
_attention(4, "eight_partitions", before(ATTENTION, lambda n: n.clamp_max(2048), 4), "x4100")
_attention(
    5, "table_assumed_dense", before(ATTENTION, lambda t: as_if_dense(t).abs(), 3), r"tables\."
)
_attention(
    6, "masks_by_multiplying", attention(hide=lambda values, past: values * ~past), "vacant_nan"
)
_attention(7, "heads_interleaved", _heads_interleaved, "7x523")
_attention(7, "blocks_assumed_in_a_run", before(ATTENTION, _blocks_in_a_run, 3), "7x523")
_attention(8, "lengths_cached", cached_by_address(ATTENTION, 4), "again")


def _runs(change: Step) -> Step:
    """`change(runs, rank)` gets what each rank sent."""

    def all_to_all(x: Tensor, send: list[int], receive: list[int], group: ProcessGroup) -> Any:
        runs = CORRECT[EXCHANGE](x, send, receive, group).split(receive)
        return torch.cat(change(list(runs), group.rank()))

    return all_to_all


def _stops_at_an_empty_run(runs: list[Tensor], _: int) -> list[Tensor]:
    return [run if all(map(len, runs[:n])) else run * 0 for n, run in enumerate(runs)]


def _capped(runs: list[Tensor], _: int) -> list[Tensor]:
    """The buffer for each peer has room for the mean run."""
    room = -(-sum(map(len, runs)) // len(runs))
    return [torch.cat([run[:room], run[room:] * 0]) for run in runs]


def _even_offsets(x: Tensor, send: list[int], *rest: Any) -> Any:
    starts = [min(n * len(x) // len(send), len(x) - count) for n, count in enumerate(send)]
    packed = torch.cat(
        [x[start : start + count] for start, count in zip(starts, send, strict=True)]
    )
    return CORRECT[EXCHANGE](packed, send, *rest)


_exchange = _of(EXCHANGE)
_exchange(2, "negative_zero_lost", before(EXCHANGE, lambda x: x + 0), "zeros")
_exchange(4, "stops_at_an_empty_run", _runs(_stops_at_an_empty_run), "routing4")
_exchange(4, "room_for_the_mean_run", _runs(_capped), "routing1")
_exchange(4, "even_offsets", _even_offsets, "routing1")
_exchange(5, "storage_order", before(EXCHANGE, as_if_dense), r"x\.transposed")
_exchange(7, "own_run_first", _runs(lambda runs, rank: runs[rank:] + runs[:rank]), "routing0")
