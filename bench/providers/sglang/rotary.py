"""SGLang's rotary embedding."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bench.providers import calls, departures
from bench.providers.sglang.library import kernel, package

if TYPE_CHECKING:
    from torch import Tensor


@kernel("rotary_embedding", "rotary_embedding", factory=True, departures=departures.IN_PLACE)
def rotary_embedding(
    query: Tensor, key: Tensor, positions: Tensor, cos_sin: Tensor, *_: object
) -> Callable[..., Any]:
    return calls.rotary_embedding(package().rotary_embedding, query, key, positions, cos_sin)
