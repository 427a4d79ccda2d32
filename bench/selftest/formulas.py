"""Kind 1: a wrong constant, format or formula."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.model.results import Kind
from bench.selftest.catalogue import fault
from bench.selftest.parts import (
    CORRECT,
    after,
    before,
    chop,
    gather_with,
    normaliser,
    quantiser,
    scatter_with,
)

if TYPE_CHECKING:
    from torch import Tensor


def _tf32(a: Tensor, b: Tensor) -> Tensor:
    return chop(a, 13) @ chop(b, 13) if a.dtype == torch.float32 else a @ b


def _split_k_in_dtype(a: Tensor, b: Tensor) -> Any:
    return sum(x @ y for x, y in zip(a.split(1024, -1), b.split(1024), strict=True))


def _top_binade_saturates(quotients: Tensor, fp8: torch.dtype) -> Tensor:
    top = quotients.abs().amax() if quotients.numel() else 0
    return torch.where(quotients.abs() > top * 0.57, quotients.sign() * top, quotients).to(fp8)


def _all_in_dtype(x: Tensor, gate: Tensor) -> Tensor:
    return (x * torch.nn.functional.silu(gate)).float()


def _rounds_again(normal: Tensor, weight: Tensor) -> Tensor:
    return normal.to(weight.dtype) * weight


QUANT, NORM = "group_quant", "gated_rms_norm"
fault(1, QUANT, "max_224", quantiser(scale=lambda peak, _: peak.clamp_min(1e-10) / 224))
fault(
    1,
    QUANT,
    "scale_in_bfloat16",
    quantiser(scale=lambda p, top: (p.clamp_min(1e-10) / top).bfloat16().float()),
)
fault(1, QUANT, "truncates", quantiser(encode=lambda q, fp8: chop(q, 20).to(fp8)))
fault(1, QUANT, "rounds_through_half", quantiser(encode=lambda q, fp8: q.half().to(fp8)))
fault(1, QUANT, "top_binade_saturates", quantiser(encode=_top_binade_saturates))
fault(
    1,
    QUANT,
    "e5m2",
    quantiser(encode=lambda q, _: q.to(torch.float8_e5m2)),
    symptom=Kind.WRONG_DTYPE,
)
fault(1, NORM, "sigmoid_gate", normaliser(gated=lambda x, gate: x.float() * gate.float().sigmoid()))
fault(
    1, NORM, "eps_outside_root", normaliser(inverse=lambda energy, eps: 1 / (energy.sqrt() + eps))
)
fault(1, NORM, "eps_fixed", normaliser(inverse=lambda energy, _: torch.rsqrt(energy + 1e-6)))
fault(
    1,
    NORM,
    "n_minus_1",
    normaliser(energy=lambda h, _: h.square().sum(-1, True) / max(h.shape[-1] - 1, 1)),
)
fault(1, NORM, "four_roundings", normaliser(gated=_all_in_dtype, weigh=_rounds_again))
fault(
    1,
    NORM,
    "three_roundings",
    normaliser(
        gated=lambda x, gate: x.float() * torch.nn.functional.silu(gate), weigh=_rounds_again
    ),
)
fault(
    1, "all_reduce", "averages", after("all_reduce", lambda out, x, group: out.div_(group.size()))
)
fault(
    1,
    "all_reduce",
    "bfloat16_on_the_wire",
    before("all_reduce", lambda x: x.bfloat16().to(x.dtype)),
)
fault(
    1,
    "reduce_scatter",
    "truncates",
    lambda x, *rest: chop(
        CORRECT["reduce_scatter"](x.float(), *rest), 16 * (x.dtype == torch.bfloat16)
    ).to(x.dtype),
)
fault(1, "matmul_reduce_scatter", "tf32", scatter_with(_tf32), "float32")
fault(1, "all_gather_matmul", "tf32", gather_with(_tf32), "float32")
fault(1, "matmul_reduce_scatter", "split_k_in_dtype", scatter_with(_split_k_in_dtype), "swing")
fault(1, "all_gather_matmul", "split_k_in_dtype", gather_with(_split_k_in_dtype), "swing")
