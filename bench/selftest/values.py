"""Kind 2: special values and range."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bench.lazy import torch
from bench.selftest.catalogue import fault
from bench.selftest.parts import after, before, normaliser, quantiser

if TYPE_CHECKING:
    from torch import Tensor


def _flush(x: Tensor) -> Tensor:
    return torch.where(x.abs() < torch.finfo(x.dtype).tiny, 0, x)


def _exp_overflows(x: Tensor, gate: Tensor) -> Tensor:
    grown = gate.float().exp()
    return x.float() * (gate.float() * (grown / (1 + grown)))


def _nan_spreads(groups: Tensor) -> Tensor:
    peaks = groups.abs().amax(-1)
    return peaks + 0 * peaks.sum(-1, keepdim=True).clamp_max(1)


def _misses_lane_77(groups: Tensor) -> Tensor:
    lanes = torch.arange(groups.shape[-1], device=groups.device)
    return (groups.abs() * (lanes != 77)).amax(-1)


QUANT, NORM = "group_quant", "gated_rms_norm"
fault(2, QUANT, "zero_scale", quantiser(scale=lambda peak, top: peak / top), "zeros")
fault(2, QUANT, "floor_too_high", quantiser(scale=lambda p, top: p.clamp_min(1e-8) / top), "small")
fault(2, QUANT, "peak_without_abs", quantiser(peak=lambda groups: groups.amax(-1)))
fault(2, QUANT, "peak_misses_a_lane", quantiser(peak=_misses_lane_77))
fault(2, QUANT, "nan_spreads_along_row", quantiser(peak=_nan_spreads), "nonfinite")
fault(2, QUANT, "peak_capped", quantiser(peak=lambda g: g.abs().amax(-1).clamp_max(65504)), "large")
fault(2, QUANT, "codes_flushed", quantiser(encode=lambda q, fp8: (q * (q.abs() >= 2**-6)).to(fp8)))
fault(
    2,
    NORM,
    "squares_in_float16",
    normaliser(
        energy=lambda h, _: torch.where(h.abs() > 256, torch.inf, h).square().mean(-1, True)
    ),
    "large",
)
fault(2, NORM, "exp_overflows", normaliser(gated=_exp_overflows), r"\.gate")
fault(2, NORM, "gate_clamped", before(NORM, lambda gate: gate.clamp_min(-20), 1), r"\.gate")
fault(2, NORM, "eps_as_floor", normaliser(inverse=lambda e, eps: e.clamp_min(eps).rsqrt()), "small")
fault(2, "all_reduce", "flushes_subnormals", before("all_reduce", _flush), "/float16.*subnormal")
fault(
    2,
    "all_reduce",
    "clamps_to_float16",
    before("all_reduce", lambda x: x.clamp(-65504, 65504)),
    "large",
)
fault(
    2,
    "all_reduce",
    "negative_zero_is_a_marker",
    after("all_reduce", lambda out, x, _: out.masked_fill_((x == 0) & x.signbit(), torch.nan)),
    "zeros",
)
fault(2, "all_gather", "loses_sign_of_zero", before("all_gather", lambda x: x + 0), "zeros")
fault(2, "all_gather", "scrubs_nan", before("all_gather", lambda x: x.nan_to_num()), "nonfinite")
fault(
    2,
    "reduce_scatter",
    "flushes_subnormals",
    before("reduce_scatter", _flush),
    "/float16.*subnormal",
)
fault(
    2,
    "all_gather_matmul",
    "flushes_weights",
    before("all_gather_matmul", _flush, 1),
    r"/float16.*tp.*subnormal\.b",
)
