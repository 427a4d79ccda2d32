"""`aiter`: AMD's kernels, called directly, and as `aiter.vllm` through vLLM."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.model.errors import ContractError
from bench.model.results import Kind
from bench.providers import limits
from bench.providers.evidence import called, dispatched
from bench.providers.vllm import collectives, session
from bench.registry import provider

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup

MOST_BYTES = 64 << 20
THROUGH_VLLM = {
    "libraries": ("aiter", "vllm"),
    "platforms": ("rocm",),
    "env": session.ENV | {"VLLM_ROCM_USE_AITER": "1", "VLLM_ROCM_USE_AITER_CUSTOM_AR": "1"},
    "tcp_store": True,
}
direct = partial(
    provider, name="aiter", libraries=("aiter",), platforms=("rocm",), modes=("eager", "graph")
)


@cache
def _quant() -> Any:
    return importlib.import_module("aiter.ops.quant")


def _check_quant(x: Tensor, group_size: int) -> None:
    # AITER checks neither: float32 aborts the process, and a ragged width mixes rows.
    limits.half_precision(x.dtype)
    limits.whole_groups(x, group_size)


@direct(
    "group_quant",
    setup=_quant,
    evidence=called("AITER's HIP quantiser", _quant, "dynamic_per_token_scaled_quant", False),
)
def group_quant(x: Tensor, group_size: int) -> Any:
    from aiter import dtypes

    _check_quant(x, group_size)
    limits.contiguous(x)
    return _quant().per_group_quant_hip(x, quant_dtype=dtypes.fp8, group_size=group_size)


@cache
def _vllm_ops() -> Any:
    session.configure()
    return importlib.import_module("vllm._aiter_ops").rocm_aiter_ops


@provider(
    "group_quant",
    name="aiter.vllm",
    factory=True,
    setup=_vllm_ops,
    evidence=dispatched("vllm.rocm_aiter_group_fp8_quant"),
    **THROUGH_VLLM,
)
def group_quant_through_vllm(x: Tensor, group_size: int) -> Any:
    _check_quant(x, group_size)
    limits.require(group_size == 128 and x.ndim == 2, "takes a matrix, in groups of 128")
    return _vllm_ops().group_fp8_quant


@cache
def _communicator() -> Any:
    from aiter.dist.device_communicators.custom_all_reduce import CustomAllreduce

    from bench.platforms import current

    group = torch.distributed.new_group(backend="gloo")
    return CustomAllreduce(group, current().device, max_size=2 * MOST_BYTES)


@direct(
    "all_reduce",
    min_ranks=2,
    tcp_store=True,
    setup=_communicator,
    capture=lambda: _communicator().capture(),
    evidence=called("AITER's custom all-reduce", _communicator, "all_reduce"),
    departures={"accumulate": "float32"},
)
def all_reduce(x: Tensor, group: ProcessGroup) -> Any:
    limits.custom_all_reduce(x, group, MOST_BYTES)
    total = _communicator().custom_all_reduce(x)
    if total is None:
        raise ContractError(
            Kind.FALLBACK, "AITER's custom all-reduce declined an input within its limits"
        )
    return total


@collectives.collective(
    "all_reduce",
    name="aiter.vllm",
    modes=("eager", "graph"),
    evidence=called(
        "AITER's custom all-reduce",
        lambda: session.communicator().aiter_ar_comm,
        "custom_all_reduce",
    ),
    departures={"accumulate": "float32"},
    **THROUGH_VLLM,
)
def all_reduce_through_vllm(x: Tensor, group: ProcessGroup) -> Callable[..., Any]:
    limits.custom_all_reduce(x, group, MOST_BYTES)
    return collectives.tensor_parallel("all_reduce")
