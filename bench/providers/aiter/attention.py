"""AITER's Triton attention."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bench.providers import calls, limits
from bench.providers.aiter.library import (
    module,
    triton,
)

if TYPE_CHECKING:
    pass

_triton = module("triton.attention.unified_attention")


@triton("paged_attention", setup=_triton, dtypes=limits.HALF_PRECISION, factory=True)
def paged_attention(*arguments: Any) -> Callable[..., Any]:
    return calls.unified_attention(_triton().unified_attention, *arguments)
