"""`portable`: our own Triton kernels, as a yardstick of what plain portable code reaches."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.providers import limits
from bench.providers.evidence import dispatched
from bench.providers.pytorch import Pieces, platform_fp8
from bench.registry import provider

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup

_portable = partial(
    provider,
    name="portable",
    libraries=("triton",),
    platforms=limits.GPUS,
    factory=True,
    setup=partial(importlib.import_module, "bench.providers.portable.ops"),
    evidence=dispatched("portable."),
)


@_portable("group_quant")
def group_quant(*_: object) -> Callable[..., Any]:
    fp8 = platform_fp8()[0]
    return lambda x, group_size: torch.ops.portable.group_quant(x, group_size, fp8)


@_portable("gated_rms_norm")
def gated_rms_norm(
    x: Tensor, gate: Tensor, weight: Tensor, n_groups: int, eps: float, group: ProcessGroup
) -> Callable[..., Any]:
    pieces, ops = Pieces(x, n_groups, group), torch.ops.portable

    def normalise(x: Tensor, gate: Tensor, weight: Tensor, *_: object) -> Any:
        squares = None
        if pieces.straddle:
            squares = pieces.group_sums(ops.gated_squares(x, gate, pieces.size))
        return ops.gated_rms_norm(x, gate, weight, squares, pieces.size, pieces.span, eps)

    return normalise
