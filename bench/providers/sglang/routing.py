"""SGLang's router."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bench.providers import calls
from bench.providers.sglang.library import kernel, package

if TYPE_CHECKING:
    from torch import Tensor


@kernel("topk_softmax", "topk_softmax", factory=True)
def topk_softmax(logits: Tensor, *_: object) -> Callable[..., Any]:
    def route(weights: Tensor, ids: Tensor, sources: Tensor, *inputs: Any) -> None:
        package().topk_softmax(weights, ids, *inputs)

    return calls.topk_softmax(route, logits)
