"""What SGLang's adapters share."""

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any

from bench.providers import limits
from bench.providers.evidence import dispatched
from bench.registry import provider


@cache
def package() -> Any:
    return importlib.import_module("sgl_kernel")


def kernel(op: str, registered_as: str, **options: Any) -> Callable[..., Any]:
    defaults: dict[str, Any] = {
        "name": "sglang",
        "libraries": ("sgl_kernel",),
        "platforms": ("cuda",),
        "modes": limits.UNCOMPILED,  # What the compiler needs is registered by the engine.
        "setup": package,
        "evidence": dispatched(f"sgl_kernel.{registered_as}"),
    }
    return provider(op, **defaults | options)
