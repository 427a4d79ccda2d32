"""What FlashInfer's adapters share."""

import importlib
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from bench.providers import limits
from bench.providers.evidence import calls_into
from bench.registry import provider

Module = Callable[[], Any]


def module(name: str) -> Module:
    """A setup that imports one module of FlashInfer."""
    return cache(partial(importlib.import_module, f"flashinfer.{name}"))


@cache
def release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", importlib.import_module("flashinfer").__version__)))


def kernel(op: str, load: Module, *builders: str, **options: Any) -> Callable[..., Any]:
    """`builders` are the functions of the module that fetch a compiled kernel for each call."""
    defaults: dict[str, Any] = {
        "name": "flashinfer",
        "libraries": ("flashinfer",),
        "platforms": ("cuda",),
        "modes": limits.UNCOMPILED,
        "dtypes": limits.HALF_PRECISION,
        "setup": load,
        "evidence": calls_into("FlashInfer", load, *builders),
    }
    return provider(op, **defaults | options)
