"""vLLM's norm, activation, rotation and router: its kernels, and as `vllm.native` its fallbacks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.providers import calls, limits
from bench.providers.evidence import dispatched
from bench.providers.vllm.session import custom_ops, module, vllm_provider

if TYPE_CHECKING:
    from torch import Tensor

_norms = module("ir.ops.layernorm")
_activations = module("model_executor.layers.activation")
_rotations = module("model_executor.layers.rotary_embedding.base")
_kernel = partial(vllm_provider, name="vllm", platforms=limits.GPUS, factory=True, setup=custom_ops)
# These call the plain PyTorch function itself, so nothing else could handle the call.
_native = partial(vllm_provider, name="vllm.native", factory=True)
IN_PLACE = {"in_place": True}


@_kernel("add_rms_norm", evidence=dispatched("_C.fused_add_rms_norm"), departures=IN_PLACE)
def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> Callable[..., Any]:
    (limits.dense_matrix if torch.version.hip else limits.contiguous_rows)(x)
    limits.contiguous(residual)
    limits.contiguous(weight)
    kernel = custom_ops().fused_add_rms_norm

    def call(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        kernel(x, residual, weight, eps)
        return x, residual

    return call


@_native("add_rms_norm", setup=_norms)
def add_rms_norm_native(*_: object) -> Any:
    return _norms().fused_add_rms_norm.impls["native"].impl_fn


@_kernel("silu_and_mul", evidence=dispatched("_C.silu_and_mul"))
def silu_and_mul(x: Tensor) -> Callable[..., Any]:
    return calls.silu_and_mul(torch.ops._C.silu_and_mul, x)


@_native("silu_and_mul", setup=_activations)
def silu_and_mul_native(_: Tensor) -> Any:
    return _activations().SiluAndMul.forward_native


@_kernel("rotary_embedding", evidence=dispatched("_C.rotary_embedding"), departures=IN_PLACE)
def rotary_embedding(
    query: Tensor, key: Tensor, positions: Tensor, cos_sin: Tensor, *_: object
) -> Callable[..., Any]:
    for x in (query, key):
        (limits.contiguous_rows if x.ndim == 2 else limits.contiguous)(x)
    limits.require(positions.ndim <= 2, "takes tokens, or batches of them")
    limits.contiguous(positions)
    limits.contiguous(cos_sin)
    kernel = custom_ops().rotary_embedding

    def call(
        query: Tensor, key: Tensor, positions: Tensor, cos_sin: Tensor, head_size: int, neox: bool
    ) -> tuple[Tensor, Tensor]:
        kernel(positions, query, key, head_size, cos_sin, neox)
        return query, key

    return call


@_native("rotary_embedding", setup=_rotations)
def rotary_embedding_native(query: Tensor, key: Tensor, *_: object) -> Callable[..., Any]:
    for x in (query, key):
        if x.ndim > 2:  # It takes a view of all the tokens.
            limits.contiguous(x)
    rotate = _rotations().RotaryEmbedding.forward_static
    return lambda query, key, positions, cos_sin, head_size, neox: rotate(
        positions, query, key, head_size, cos_sin.shape[1], cos_sin, neox
    )


@_kernel("topk_softmax", evidence=dispatched("_moe_C.topk_softmax"))
def topk_softmax(logits: Tensor, *_: object) -> Callable[..., Any]:
    return calls.topk_softmax(custom_ops().topk_softmax, logits)
