"""vLLM's 16-bit and 8-bit matmuls: CUTLASS, Triton, and the skinny kernels of ROCm."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.model.domain import Domain, at_least
from bench.providers import departures, limits
from bench.providers.evidence import dispatched, launched
from bench.providers.vllm.session import custom_ops, module, vllm_provider

if TYPE_CHECKING:
    from torch import Tensor

SCALED_FEATURES = ("int8_format", "per_tensor", "bias")
SKINNY_ROWS = range(1, 5)

_batch_invariant = module("model_executor.determinism.batch_invariant")
_triton_scaled = module("model_executor.layers.quantization.compressed_tensors.triton_scaled_mm")
_kernel = partial(vllm_provider, modes=limits.UNCOMPILED, dtypes=limits.HALF_PRECISION)
_triton = partial(_kernel, name="vllm.triton", platforms=limits.GPUS, evidence=launched("vllm"))


def _compute_units(x: Tensor) -> int:
    return int(torch.cuda.get_device_properties(x.device).multi_processor_count)


def _skinny(*architectures: str) -> None:
    limits.amd_architecture(*architectures)
    custom_ops()


@_triton("matmul", setup=_batch_invariant, features=["bias"], domain=Domain(row_axes=[1]))
def batch_invariant(a: Tensor, b: Tensor, *, bias: Tensor | None = None) -> Any:
    return _batch_invariant().matmul_persistent(a, b.T, bias=bias)


@_kernel(
    "matmul",
    name="vllm.skinny",
    platforms=("rocm",),
    setup=partial(_skinny, "gfx9"),
    features=["bias"],
    evidence=dispatched("_rocm_C.wvSplitK"),
    domain=limits.whole_tiles(8, 1, rows=SKINNY_ROWS, columns=at_least(9)),
)
def skinny(a: Tensor, b: Tensor, *, bias: Tensor | None = None) -> Any:
    return custom_ops().wvSplitK(b, a, _compute_units(a), bias)


def _cutlass() -> None:
    major, minor = torch.cuda.get_device_capability()
    built = custom_ops().cutlass_scaled_mm_supports_fp8(10 * major + minor)
    limits.available(built, "vLLM has no FP8 CUTLASS kernel for this GPU")


@_kernel(
    "scaled_matmul",
    name="vllm",
    platforms=("cuda",),
    setup=_cutlass,
    features=SCALED_FEATURES,
    departures=departures.fp8_matmul,
    evidence=dispatched("_C.cutlass_scaled_mm"),
    domain=replace(limits.whole_tiles(16, 16), layouts=dict.fromkeys(("a", "b"), limits.ALIGNED)),
)
def cutlass(
    a: Tensor,
    b: Tensor,
    a_scales: Tensor,
    b_scales: Tensor,
    dtype: torch.dtype,
    *,
    bias: Tensor | None = None,
) -> Any:
    if a.dtype == torch.int8:
        limits.require(torch.cuda.get_device_capability() < (10, 0), "has no INT8 for Blackwell")
    return custom_ops().cutlass_scaled_mm(a, b.T, a_scales, b_scales, dtype, bias)


@_triton(
    "scaled_matmul",
    setup=_triton_scaled,
    features=SCALED_FEATURES,
    departures=departures.fp8_matmul,
    domain=Domain(
        sizes={"rows": at_least(1)},
        layouts=dict.fromkeys(("a", "b"), (*limits.SEPARATE_ROWS, "transposed"))
        | dict.fromkeys(("a_scales", "b_scales", "bias"), limits.CONTIGUOUS),
        row_axes=[1],
    ),
)
def triton(a: Tensor, b: Tensor, *scales_and_dtype: Any, bias: Tensor | None = None) -> Any:
    return _triton_scaled().triton_scaled_mm(a, b.T, *scales_and_dtype, bias)


@_triton(
    "scaled_matmul",
    name="vllm.triton.descriptors",
    platforms=("cuda",),
    setup=_triton_scaled,
    features=SCALED_FEATURES,
    departures=departures.fp8_matmul,
    domain=replace(
        limits.whole_tiles(16, 1, rows=at_least(1)),
        layouts=dict.fromkeys(("a", "a_scales", "b_scales", "bias"), limits.ALIGNED)
        | {"b": (*limits.ALIGNED, "transposed")},
    ),
)
def descriptors(a: Tensor, b: Tensor, *scales_and_dtype: Any, bias: Tensor | None = None) -> Any:
    return _triton_scaled().triton_scaled_mm(a, b.T, *scales_and_dtype, bias, use_td=True)


@_kernel(
    "scaled_matmul",
    name="vllm.skinny",
    platforms=("rocm",),
    setup=partial(_skinny, "gfx94", "gfx95"),
    features=["per_tensor", "bias"],
    evidence=dispatched("_rocm_C.wvSplitKQ"),
    domain=limits.whole_tiles(16, 16, rows=SKINNY_ROWS, per_tensor=["both"]),
)
def skinny_fp8(
    a: Tensor,
    b: Tensor,
    a_scales: Tensor,
    b_scales: Tensor,
    dtype: torch.dtype,
    *,
    bias: Tensor | None = None,
) -> Any:
    return custom_ops().wvSplitKQ(b, a, dtype, a_scales, b_scales, _compute_units(a), bias)
