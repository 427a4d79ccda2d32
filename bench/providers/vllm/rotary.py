"""vLLM's rotary embedding: its kernel, and its plain PyTorch path."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bench.providers import calls, departures, limits
from bench.providers.evidence import dispatched
from bench.providers.vllm.session import custom_ops, module, vllm_kernel, vllm_native

if TYPE_CHECKING:
    from torch import Tensor

_rotations = module("model_executor.layers.rotary_embedding.base")


@vllm_kernel(
    "rotary_embedding", evidence=dispatched("_C.rotary_embedding"), departures=departures.IN_PLACE
)
def rotary_embedding(
    query: Tensor, key: Tensor, positions: Tensor, cos_sin: Tensor, *_: object
) -> Callable[..., Any]:
    return calls.rotary_embedding(custom_ops().rotary_embedding, query, key, positions, cos_sin)


@vllm_native("rotary_embedding", setup=_rotations)
def rotary_embedding_native(query: Tensor, key: Tensor, *_: object) -> Callable[..., Any]:
    for x in (query, key):
        if x.ndim > 2:  # It takes a view of all the tokens.
            limits.contiguous(x)
    rotate = _rotations().RotaryEmbedding.forward_static
    return lambda query, key, positions, cos_sin, head_size, neox: rotate(
        positions, query, key, head_size, cos_sin.shape[1], cos_sin, neox
    )
