"""AITER's FP8 quantisers."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.model.domain import Domain, multiples
from bench.providers import calls, departures, limits
from bench.providers.aiter.library import (
    THROUGH_VLLM,
    fp8,
    hip,
    module,
    triton,
)
from bench.providers.evidence import dispatched
from bench.providers.vllm import session
from bench.registry import provider

if TYPE_CHECKING:
    from torch import Tensor

_hip = module("quant")
_triton_groups = module("triton.quant.fused_fp8_quant")
_triton_tokens = module("triton.quant.quant")
_vllm = session.module("_aiter_ops")
# float32 would abort the process.
_hip_quantiser = partial(hip, dtypes=limits.HALF_PRECISION)


@_hip_quantiser(
    "group_quant",
    _hip,
    "dynamic_per_token_scaled_quant",
    domain=replace(
        limits.DENSE, sizes={"group_size": (32, 64, 128)}, multiple_of=limits.WHOLE_GROUPS
    ),
)
def group_quant(x: Tensor, group_size: int) -> Any:
    return _hip().per_group_quant_hip(x, quant_dtype=fp8(), group_size=group_size)


@provider(
    "group_quant",
    dtypes=limits.HALF_PRECISION,
    factory=True,
    setup=_vllm,
    evidence=dispatched("vllm.rocm_aiter_group_fp8_quant"),
    domain=Domain(sizes={"group_size": [128], "width": multiples(128)}, row_axes=[1]),
    **THROUGH_VLLM,
)
def group_quant_through_vllm(*_: object) -> Any:
    return _vllm().rocm_aiter_ops.group_fp8_quant


@triton(
    "group_quant",
    setup=_triton_groups,
    domain=Domain(sizes={"group_size": limits.POWERS_OF_TWO}, row_axes=[1]),
)
def group_quant_triton(x: Tensor, group_size: int) -> Any:
    # It quantises attention's output, head by head. A ragged row can only be a single head.
    heads = x.unsqueeze(1) if x.shape[1] % group_size else calls.split_heads(x, group_size)
    limits.require(heads.shape[2] <= 8192, "takes heads, not ragged rows of over 8,192 elements")
    return _triton_groups().fused_flatten_fp8_group_quant(heads, group_size, fp8())


@_hip_quantiser(
    "token_quant",
    _hip,
    "dynamic_per_token_scaled_quant",
    departures=departures.NO_SCALE_FLOOR,
    domain=limits.DENSE,
)
def token_quant(x: Tensor) -> Any:
    limits.require(x.shape[-1] not in (32, 64, 128), "hands this width to its group_quant kernel")
    return _hip().per_token_quant_hip(x, quant_dtype=fp8())


# Its one stride serves the codes too.
@triton(
    "token_quant",
    setup=_triton_tokens,
    departures=departures.NO_SCALE_FLOOR,
    domain=limits.DENSE_MATRIX,
)
def token_quant_triton(x: Tensor) -> tuple[Tensor, Tensor]:
    codes, scales = x.new_empty(x.shape, dtype=fp8()), x.new_empty(len(x), dtype=torch.float32)
    _triton_tokens().dynamic_per_token_quant_fp8_i8(codes, x, scales)
    return codes, scales.unsqueeze(1)
