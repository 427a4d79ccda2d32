"""What AITER's adapters share."""

import importlib
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from bench.providers import limits
from bench.providers.evidence import calls_into, launched
from bench.providers.vllm import session
from bench.registry import provider

Module = Callable[[], Any]

THROUGH_VLLM: dict[str, Any] = {
    "name": "aiter.vllm",
    "libraries": ("aiter", "vllm"),
    "platforms": ("rocm",),
    "env": session.ENV | {"VLLM_ROCM_USE_AITER": "1", "VLLM_ROCM_USE_AITER_CUSTOM_AR": "1"},
    "tcp_store": True,
}
direct = partial(
    provider, name="aiter", libraries=("aiter",), platforms=("rocm",), modes=limits.UNCOMPILED
)
triton = partial(direct, name="aiter.triton", evidence=launched("aiter"))


def module(name: str) -> Module:
    """A setup that imports one module of AITER, so that a broken one costs only its own op."""
    return cache(partial(importlib.import_module, f"aiter.ops.{name}"))


def hip(op: str, load: Module, *kernels: str, **options: Any) -> Callable[..., Any]:
    """`kernels` are the functions of the module that AITER compiles; one of them must be called."""
    return direct(op, setup=load, evidence=calls_into("AITER", load, *kernels), **options)


def fp8() -> Any:
    return importlib.import_module("aiter").dtypes.fp8


def hip_rounding() -> dict[str, Any]:
    """Before gfx950 no instruction rounds to bfloat16, and AITER's own conversion truncates."""
    from bench.platforms import current

    rounds = current().hardware.arch.startswith(("gfx95", "gfx12"))
    return {} if rounds else {"truncates": ("bfloat16",)}
