"""vLLM's router."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bench.providers import calls
from bench.providers.evidence import dispatched
from bench.providers.vllm.session import custom_ops, vllm_kernel

if TYPE_CHECKING:
    from torch import Tensor


@vllm_kernel("topk_softmax", evidence=dispatched("_moe_C.topk_softmax"))
def topk_softmax(logits: Tensor, *_: object) -> Callable[..., Any]:
    return calls.topk_softmax(custom_ops().topk_softmax, logits)
