"""vLLM's Triton attention: in one pass, and as `vllm.triton_split` over segments of a sequence."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.providers import calls, limits
from bench.providers.evidence import called
from bench.providers.vllm.session import ENV, module, vllm_provider

if TYPE_CHECKING:
    from torch import Tensor

SEGMENTS = 16
MOST_SPLIT_SEQUENCES = 128

_kernels = module("v1.attention.ops.triton_unified_attention")
_attention = partial(
    vllm_provider,
    "paged_attention",
    platforms=limits.GPUS,
    modes=limits.UNCOMPILED,
    env=ENV | {"TRITON_F32_DEFAULT": "ieee"},  # Triton's own switch for TF32.
    factory=True,
    setup=_kernels,
)


@_attention(
    name="vllm.triton",
    evidence=called(
        "vLLM's Triton attention", lambda: _kernels().kernel_unified_attention, "run", False
    ),
)
def one_pass(*arguments: Any) -> Callable[..., Any]:
    return calls.unified_attention(_kernels().unified_attention, *arguments)


def _in_segments(query: Tensor, *others: Tensor, **options: Any) -> None:
    sequences, heads, head_size = query.shape
    scratch = partial(query.new_empty, dtype=torch.float32)
    shape = (sequences, heads, SEGMENTS)
    _kernels().unified_attention(
        query,
        *others,
        seq_threshold_3D=sequences,
        num_par_softmax_segments=SEGMENTS,
        softmax_segm_output=scratch((*shape, 1 << (head_size - 1).bit_length())),
        softmax_segm_max=scratch(shape),
        softmax_segm_expsum=scratch(shape),
        **options,
    )


@_attention(
    name="vllm.triton_split",
    evidence=called("vLLM's segment reduction", lambda: _kernels().reduce_segments, "run", False),
)
def split(query: Tensor, *others: Any) -> Callable[..., Any]:
    limits.require(len(query) <= MOST_SPLIT_SEQUENCES, "is used for at most 128 sequences")
    return calls.unified_attention(_in_segments, query, *others)
