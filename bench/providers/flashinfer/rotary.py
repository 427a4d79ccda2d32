"""FlashInfer's rotary embedding."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bench.providers import calls, departures, limits
from bench.providers.flashinfer.library import kernel, module

if TYPE_CHECKING:
    from torch import Tensor

_rope = module("rope")


@kernel("rotary_embedding", _rope, "get_rope_module", departures=departures.IN_PLACE)
def rotary_embedding(
    query: Tensor, key: Tensor, positions: Tensor, cos_sin: Tensor, head_size: int, neox: bool
) -> Any:
    limits.require(query.ndim == 2, "takes a flat batch of tokens")
    arguments = (query, key, positions, cos_sin.float().contiguous())
    rotate = calls.rotary_embedding(_rope().apply_rope_with_cos_sin_cache_inplace, *arguments)
    return rotate(*arguments, head_size, neox)
