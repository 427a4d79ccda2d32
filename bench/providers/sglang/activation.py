"""SGLang's gated activation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bench.providers import limits
from bench.providers.sglang.library import kernel, package

if TYPE_CHECKING:
    from torch import Tensor


@kernel("silu_and_mul", "silu_and_mul")
def silu_and_mul(x: Tensor) -> Any:
    limits.contiguous(x)  # The kernel is given no strides.
    limits.whole_vectors(x)
    return package().silu_and_mul(x)
