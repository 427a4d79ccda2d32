"""SGLang's norm."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.providers import calls, departures, limits
from bench.providers.sglang.library import kernel

if TYPE_CHECKING:
    from torch import Tensor


@kernel("add_rms_norm", "fused_add_rmsnorm", factory=True, departures=departures.IN_PLACE)
def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> Callable[..., Any]:
    limits.dense_matrix(x)
    limits.contiguous(residual)
    limits.contiguous(weight)
    # The package's function of this name hands the call to FlashInfer where that is installed.
    op = partial(torch.ops.sgl_kernel.fused_add_rmsnorm, enable_pdl=False)
    return calls.add_rms_norm_in_place(op)
