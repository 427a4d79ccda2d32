"""Brings vLLM up inside a rank, without a model or a server."""

import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

from bench.lazy import torch
from bench.model.cases import MODES
from bench.providers import limits
from bench.registry import provider

ENV = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "TRITON_F32_DEFAULT": "ieee",  # Triton's own switch for TF32.
    # With AITER on, vLLM's layers call it instead; the `aiter` providers cover that.
    "VLLM_ROCM_USE_AITER": "0",
    "VLLM_ROCM_QUICK_REDUCE_QUANTIZATION": "NONE",
}
PRELOAD = ("vllm.config", "vllm._custom_ops", "vllm.v1.executor")
"""Building a configuration imports the last, and with it most of vLLM."""
COMMUNICATING_MODES = tuple(mode for mode in MODES if mode != "reduce-overhead")
"""Inductor records its graphs outside vLLM's capture context, which vLLM's all-reduce needs."""
_lifetime = ExitStack()

vllm_provider = partial(
    provider, libraries=("vllm",), env=ENV, preload=PRELOAD, platforms=("cpu", "cuda", "rocm")
)


@cache
def configure() -> Any:
    from vllm.config import CompilationConfig, VllmConfig, set_current_vllm_config

    # By default a layer is built on its plain PyTorch path, for Inductor to compile.
    config = VllmConfig(compilation_config=CompilationConfig(custom_ops=["all"]))
    _lifetime.enter_context(set_current_vllm_config(config))
    return config


@cache
def join() -> None:
    """Make the whole world vLLM's tensor-parallel group."""
    from vllm import distributed

    from bench.platforms import current

    configure()
    platform, size = current(), torch.distributed.get_world_size()
    rank = torch.distributed.get_rank()
    os.environ["VLLM_HOST_IP"] = platform.address
    if platform.name == "cuda" and platform.shares_device:
        from vllm.distributed.device_communicators import custom_all_reduce

        # Its peer test takes a rank for a device number. A GPU can always reach itself.
        custom_all_reduce._can_p2p = lambda *_: True
    device = rank if platform.device.index is None else platform.device.index
    distributed.init_distributed_environment(
        size, rank, local_rank=device, backend=platform.backend
    )
    distributed.initialize_model_parallel(tensor_model_parallel_size=size)


def communicator() -> Any:
    from vllm.distributed import get_tp_group

    return get_tp_group().device_communicator


@contextmanager
def capture() -> Iterator[Any]:
    """On leaving, the ranks exchange the addresses that their graphs recorded."""
    from vllm.distributed.parallel_state import graph_capture

    from bench.platforms import current

    with graph_capture(current().device) as context:
        yield context.stream


def module(name: str) -> Callable[[], Any]:
    """A setup that imports one module of vLLM, so that a broken one costs only its own op."""

    @cache
    def load() -> Any:
        configure()
        return importlib.import_module(f"vllm.{name}")

    return load


custom_ops = module("_custom_ops")
fp8_utilities = module("model_executor.layers.quantization.utils.fp8_utils")

vllm_kernel = partial(
    vllm_provider, name="vllm", platforms=limits.GPUS, factory=True, setup=custom_ops
)
# These call the plain PyTorch function itself, so nothing else could handle the call.
vllm_native = partial(vllm_provider, name="vllm.native", factory=True)
