"""Planted faults and correct variants of the quantisers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.model.errors import Unsupported
from bench.model.results import Kind
from bench.selftest.catalogue import correct, fault
from bench.selftest.parts import (
    CORRECT,
    Part,
    after,
    as_if_dense,
    before,
    beyond,
    chop,
    flushing,
    lose_tail,
    offsets_wrap,
    one_row_stride,
    per_token,
    quantiser,
)

if TYPE_CHECKING:
    from torch import Tensor

GROUP, TOKEN = "group_quant", "token_quant"


def _top_binade_saturates(quotients: Tensor, fp8: torch.dtype) -> Tensor:
    top = quotients.abs().amax() if quotients.numel() else 0
    return torch.where(quotients.abs() > top * 0.57, quotients.sign() * top, quotients).to(fp8)


def _nan_spreads(groups: Tensor) -> Tensor:
    peaks = groups.abs().amax(-1)
    return peaks + 0 * peaks.sum(-1, keepdim=True).clamp_max(1)


def _misses_lane_77(groups: Tensor) -> Tensor:
    lanes = torch.arange(groups.shape[-1], device=groups.device)
    return (groups.abs() * (lanes != 77)).amax(-1)


def _no_empty_launch(x: Tensor, group_size: int) -> Any:
    if not x.numel():
        raise RuntimeError("invalid configuration argument")
    return CORRECT["group_quant"](x, group_size)


def _rounds_address_down(x: Tensor) -> Tensor:
    return x.as_strided(x.shape, x.stride(), x.storage_offset() // 8 * 8)


def _scales_column_major(x: Tensor, group_size: int) -> Any:
    codes, scales = CORRECT["group_quant"](x, group_size)
    return codes, scales.mT.contiguous().view(scales.shape) if x.ndim == 2 else scales


def _peak_reads_on(x: Tensor, group_size: int) -> Any:
    codes, scales = CORRECT["group_quant"](x, group_size)
    if x.shape[-1] % group_size and x.numel():
        last = scales.view(-1)[-1:]
        last.copy_(torch.fmax(last, beyond(x, 1).float().abs() / 448))
    return codes, scales


def _scales_by_column(alignment: int) -> Part:
    def group_quant(x: Tensor, group_size: int) -> Any:
        codes, scales = CORRECT[GROUP](x, group_size)
        if x.ndim != 2:
            return codes, scales
        strides = (1, -(-len(x) // alignment) * alignment)
        return codes, scales.new_empty_strided(scales.shape, strides).copy_(scales)

    return group_quant


def _power_of_two(whole: Part) -> Part:
    return quantiser(scale=lambda peak, top: whole((peak.clamp_min(1e-10) / top).log2()).exp2())


_TMA, _UE8M0 = {"scale_layout": "tma-aligned"}, {"scale_format": "ue8m0"}


fault(1, GROUP, "max_224", quantiser(scale=lambda peak, _: peak.clamp_min(1e-10) / 224))
fault(
    1,
    GROUP,
    "scale_in_bfloat16",
    quantiser(scale=lambda p, top: (p.clamp_min(1e-10) / top).bfloat16().float()),
)
fault(1, GROUP, "truncates", quantiser(encode=lambda q, fp8: chop(q, 20).to(fp8)))
fault(1, GROUP, "rounds_through_half", quantiser(encode=lambda q, fp8: q.half().to(fp8)))
fault(1, GROUP, "top_binade_saturates", quantiser(encode=_top_binade_saturates))
fault(
    1,
    GROUP,
    "e5m2",
    quantiser(encode=lambda q, _: q.to(torch.float8_e5m2)),
    symptom=Kind.WRONG_DTYPE,
)
fault(1, GROUP, "ue8m0_to_nearest", _power_of_two(lambda e: e.round()), departures=_UE8M0)
fault(1, GROUP, "ue8m0_not_applied", CORRECT[GROUP], departures=_UE8M0)
fault(2, GROUP, "zero_scale", quantiser(scale=lambda peak, top: peak / top), "zeros")
fault(2, GROUP, "floor_too_high", quantiser(scale=lambda p, top: p.clamp_min(1e-8) / top), "small")
fault(2, GROUP, "peak_without_abs", quantiser(peak=lambda groups: groups.amax(-1)))
fault(2, GROUP, "peak_misses_a_lane", quantiser(peak=_misses_lane_77))
fault(2, GROUP, "nan_spreads_along_row", quantiser(peak=_nan_spreads), "nonfinite")
fault(2, GROUP, "peak_capped", quantiser(peak=lambda g: g.abs().amax(-1).clamp_max(65504)), "large")
fault(2, GROUP, "codes_flushed", quantiser(encode=lambda q, fp8: (q * (q.abs() >= 2**-6)).to(fp8)))
fault(3, GROUP, "row_offset", before(GROUP, offsets_wrap), "tp.*far")
fault(4, GROUP, "empty_launch", _no_empty_launch, "/0x", Kind.EXCEPTION)
fault(
    4,
    GROUP,
    "last_partial_block",
    after(GROUP, lose_tail(32), lambda x: x.numel() // 128 % 16 == 15),
)
fault(4, GROUP, "ragged_group_padded_with_one", quantiser(padding=1.0), "203")
fault(
    4,
    GROUP,
    "grid_limit",
    after(GROUP, lose_tail(32), lambda x: len(x) > 65535 and x.ndim == 2),
    "/6553.x",
)
fault(5, GROUP, "storage_order", before(GROUP, as_if_dense), r"x\.transposed")
fault(5, GROUP, "one_row_stride", before(GROUP, one_row_stride), "packed")
fault(5, GROUP, "assumes_alignment", before(GROUP, _rounds_address_down), "offset")
fault(5, GROUP, "scales_column_major", _scales_column_major)
fault(
    5,
    GROUP,
    "scales_left_row_major",
    CORRECT[GROUP],
    symptom=Kind.WRONG_STRIDES,
    departures={"scale_layout": "column-major"},
)
fault(
    5,
    GROUP,
    "scales_not_aligned",
    _scales_by_column(1),
    "/37x",
    Kind.WRONG_STRIDES,
    departures=_TMA,
)
fault(6, GROUP, "peak_reads_past_end", _peak_reads_on, "203")


def _dense_only_column_major(x: Tensor, group_size: int) -> Any:
    if not x.is_contiguous() or x.shape[-1] % group_size or x.ndim != 2:
        raise Unsupported("needs a dense matrix of whole groups")
    codes, scales = CORRECT[GROUP](x, group_size)
    return codes, scales.mT.contiguous().mT


def _zero_groups_scale_one(peak: Tensor, largest: float) -> Tensor:
    return torch.where(peak == 0, 1.0, peak.clamp_min(1e-10) / largest)


correct(
    GROUP,
    "reciprocals",
    quantiser(
        scale=lambda p, top: p.clamp_min(1e-10) * (1 / top), divide=lambda g, s: g * s.reciprocal()
    ),
)
correct(GROUP, "ties_away_from_zero", quantiser(encode=lambda q, fp8: (q * (1 + 2**-23)).to(fp8)))
correct(GROUP, "zero_groups_scale_one", quantiser(scale=_zero_groups_scale_one))
correct(GROUP, "ignores_nan", quantiser(peak=lambda groups: groups.nan_to_num(0).abs().amax(-1)))
correct(GROUP, "dense_only_column_major", _dense_only_column_major)
correct(GROUP, "flushes_like_a_vendor", flushing(GROUP), dtypes=("bfloat16", "float32"))
correct(GROUP, "column_major", _scales_by_column(1), departures={"scale_layout": "column-major"})
correct(GROUP, "tma_aligned", _scales_by_column(4), departures=_TMA)
correct(GROUP, "ue8m0", _power_of_two(lambda exponents: exponents.ceil()), departures=_UE8M0)


def _peak_of_tensor(groups: Tensor) -> Tensor:
    peaks = groups.abs().amax(-1)
    return peaks.amax().expand_as(peaks) if peaks.numel() else peaks


def _scale_in_dtype(**steps: Any) -> Part:
    def token_quant(x: Tensor) -> Any:
        def scale(peak: Tensor, largest: float) -> Tensor:
            return (peak.to(x.dtype) / largest).float().clamp_min(1e-10 / largest)

        return per_token(scale=scale, **steps)(x)

    return token_quant


_SCALES = {"rounds": ("scales",)}


fault(1, TOKEN, "truncates", per_token(encode=lambda q, fp8: chop(q, 20).to(fp8)), "83x1024")
fault(
    1,
    TOKEN,
    "rounds_scales_and_truncates",
    _scale_in_dtype(encode=lambda q, fp8: chop(q, 20).to(fp8)),
    "83x1024",
    departures=_SCALES,
)
fault(2, TOKEN, "signed_peak", per_token(peak=lambda groups: groups.amax(-1).abs()), "negative")
fault(2, TOKEN, "no_floor", per_token(scale=lambda peak, largest: peak / largest), "blank")
fault(4, TOKEN, "one_block_only", per_token(peak=lambda g: g[..., :16384].abs().amax(-1)), "x16385")
fault(5, TOKEN, "storage_order", before(TOKEN, as_if_dense), r"x\.padded")
fault(7, TOKEN, "one_scale_for_all", per_token(peak=_peak_of_tensor), "83x1024")


correct(TOKEN, "reciprocal", per_token(divide=lambda rows, scales: rows * scales.reciprocal()))
correct(
    TOKEN,
    "declared_floor",
    per_token(scale=lambda peak, largest: (peak / largest).clamp_min(2**-18)),
    departures={"scale_floor": 2**-18},
)
correct(TOKEN, "rounds_scales", _scale_in_dtype(), departures=_SCALES)
correct(
    TOKEN,
    "rounds_quotients",
    lambda x: per_token(encode=lambda q, fp8: q.to(x.dtype).to(fp8))(x),
    departures={"rounds": ("quotients",)},
)
