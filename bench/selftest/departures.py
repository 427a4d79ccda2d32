"""Variants that leave the contract as far as is allowed or declared, and faults that go further."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.model.results import Kind
from bench.providers.pytorch import unpaged
from bench.selftest.catalogue import correct, fault
from bench.selftest.layer_parts import ADD, ATTENTION, EXCHANGE, SILU, TOKEN, TOPK
from bench.selftest.parts import CORRECT, Step, before, chop, per_token, quantiser

if TYPE_CHECKING:
    from torch import Tensor

QUANT = "group_quant"


def _flushed(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_flushed, value))
    if getattr(value, "dtype", None) not in (torch.bfloat16, torch.float32):
        return value
    return torch.where(value.abs() < torch.finfo(value.dtype).tiny, 0, value)


def _flushing(op: str) -> Step:
    return lambda *arguments: _flushed(CORRECT[op](*_flushed(arguments)))


for _op in (ADD, SILU, QUANT, "gated_rms_norm", "all_reduce"):
    correct(_op, "flushes_like_a_vendor", _flushing(_op), dtypes=("bfloat16", "float32"))
for _op in ("all_gather", EXCHANGE):
    fault(2, _op, "copy_flushes", _flushing(_op), "subnormal")


def _truncating_sum(x: Tensor, *rest: Any) -> Tensor:
    total = CORRECT["all_reduce"](x.float(), *rest)
    return chop(total, {torch.bfloat16: 16, torch.float16: 13}.get(x.dtype, 0)).to(x.dtype)


_IN_BFLOAT16 = {"truncates": {"bfloat16"}}
correct("all_reduce", "truncates", _truncating_sum, departures=_IN_BFLOAT16, dtypes="bfloat16")
fault(1, "all_reduce", "truncates_float16_too", _truncating_sum, departures=_IN_BFLOAT16)


def _router(through: Step = lambda weights, dtype: weights.to(dtype)) -> Step:
    def topk_softmax(logits: Tensor, *rest: Any) -> Any:
        weights, ids = CORRECT[TOPK](logits, *rest)
        return through(weights, logits.dtype).float(), ids

    return topk_softmax


def _routes_in_dtype(logits: Tensor, k: int, renormalize: bool) -> Any:
    weights, ids = logits.float().softmax(-1).to(logits.dtype).float().topk(k)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, ids.int()


_WEIGHTS = {"rounds": ("weights",)}
correct(TOPK, "rounds_weights", _router(), departures=_WEIGHTS)
correct(TOPK, "rounds_probabilities", _routes_in_dtype, departures={"rounds": ("probabilities",)})
fault(1, TOPK, "undeclared_rounding", _router(), "33x256")
fault(
    1,
    TOPK,
    "weights_in_bfloat16",
    _router(lambda w, _: w.bfloat16()),
    "33x256",
    departures=_WEIGHTS,
)
fault(1, TOPK, "chooses_after_rounding", _routes_in_dtype, "33x256", departures=_WEIGHTS)


def _scale_in_dtype(**steps: Any) -> Step:
    def token_quant(x: Tensor) -> Any:
        def scale(peak: Tensor, largest: float) -> Tensor:
            return (peak.to(x.dtype) / largest).float().clamp_min(1e-10 / largest)

        return per_token(scale=scale, **steps)(x)

    return token_quant


_SCALES = {"rounds": ("scales",)}
correct(TOKEN, "rounds_scales", _scale_in_dtype(), departures=_SCALES)
correct(
    TOKEN,
    "rounds_quotients",
    lambda x: per_token(encode=lambda q, fp8: q.to(x.dtype).to(fp8))(x),
    departures={"rounds": ("quotients",)},
)
fault(
    1,
    TOKEN,
    "rounds_scales_and_truncates",
    _scale_in_dtype(encode=lambda q, fp8: chop(q, 20).to(fp8)),
    "83x1024",
    departures=_SCALES,
)


def _eager_attention(scales_query: bool = False) -> Step:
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
correct(ATTENTION, "rounds_scores", _eager_attention(), departures=_SCORES)
correct(
    ATTENTION, "rounds_query", _eager_attention(True), departures={"rounds": ("query", "scores")}
)
fault(
    4,
    ATTENTION,
    "rounds_scores_and_misses_a_token",
    _misses_newest_token,
    "5x70",
    departures=_SCORES,
)
fault(6, ATTENTION, "reads_a_vacant_slot", before(ATTENTION, lambda n: n + 1, 4), "5x70")


def _scales_by_column(alignment: int) -> Step:
    def group_quant(x: Tensor, group_size: int) -> Any:
        codes, scales = CORRECT[QUANT](x, group_size)
        if x.ndim != 2:
            return codes, scales
        strides = (1, -(-len(x) // alignment) * alignment)
        return codes, scales.new_empty_strided(scales.shape, strides).copy_(scales)

    return group_quant


def _power_of_two(whole: Step) -> Step:
    return quantiser(scale=lambda peak, top: whole((peak.clamp_min(1e-10) / top).log2()).exp2())


_TMA, _UE8M0 = {"scale_layout": "tma-aligned"}, {"scale_format": "ue8m0"}
correct(QUANT, "column_major", _scales_by_column(1), departures={"scale_layout": "column-major"})
correct(QUANT, "tma_aligned", _scales_by_column(4), departures=_TMA)
correct(QUANT, "ue8m0", _power_of_two(lambda exponents: exponents.ceil()), departures=_UE8M0)
fault(
    5,
    QUANT,
    "scales_left_row_major",
    CORRECT[QUANT],
    symptom=Kind.WRONG_STRIDES,
    departures={"scale_layout": "column-major"},
)
fault(
    5,
    QUANT,
    "scales_not_aligned",
    _scales_by_column(1),
    "/37x",
    Kind.WRONG_STRIDES,
    departures=_TMA,
)
fault(1, QUANT, "ue8m0_to_nearest", _power_of_two(lambda e: e.round()), departures=_UE8M0)
fault(1, QUANT, "ue8m0_not_applied", CORRECT[QUANT], departures=_UE8M0)
