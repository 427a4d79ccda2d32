"""vLLM's attention: its Triton kernels, and its builds of FlashAttention 2 and 3."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.model.domain import multiples
from bench.providers import limits
from bench.providers.attention_calls import (
    ALIGNED_HEADS,
    ANY_STRIDES,
    CONTIGUOUS_HEADS,
    Call,
    decode,
    prefill,
    unified_attention,
)
from bench.providers.evidence import called, calls_into
from bench.providers.vllm.session import module, vllm_provider

if TYPE_CHECKING:
    from torch import Tensor

SEGMENTS = 16
MOST_SPLIT_SEQUENCES, MOST_SPLIT_QUERIES = 128, 8
TRITON_SIZES: dict[str, Any] = {"block": multiples(16), "head": range(32, 513)}
FLASH_SIZES: dict[str, Any] = {"block": multiples(16), "head": multiples(8, up_to=256)}
TRITON_FEATURES = ("window", "soft_cap", "sinks", "cache", "padding")
FLASH_FEATURES = ("window", "soft_cap", "padding")

_unified = module("v1.attention.ops.triton_unified_attention")
_two_sizes = module("v1.attention.ops.triton_unified_attention_diffkv")
_unpaged = module("v1.attention.ops.triton_prefill_attention")
_cache_kinds = module("v1.kv_cache_interface")
_flash = module("vllm_flash_attn.flash_attn_interface")


def _triton(name: str, load: Any, kernel: str) -> Any:
    return partial(
        vllm_provider,
        name=name,
        platforms=limits.GPUS,
        modes=limits.UNCOMPILED,
        setup=load,
        evidence=called(f"vLLM's {kernel}", lambda: getattr(load(), kernel), "run", False),
    )


def _attend(call: Call, **options: Any) -> Tensor:
    if call.key_scale is not None:
        options["kv_quant_mode"] = _cache_kinds().KVQuantMode.FP8_PER_TENSOR
    kernel = _unified().unified_attention
    return unified_attention(kernel, call, max_seqlen_k=call.max_keys, **options)


_one_pass = _triton("vllm.triton", _unified, "kernel_unified_attention")


@decode(
    _one_pass, TRITON_SIZES, CONTIGUOUS_HEADS, ANY_STRIDES, features=[*TRITON_FEATURES, "queries"]
)
@prefill(
    _one_pass,
    TRITON_SIZES | {"paged": (True,)},
    CONTIGUOUS_HEADS,
    ANY_STRIDES,
    features=[*TRITON_FEATURES, "paged"],
)
def one_pass(call: Call) -> Tensor:
    return _attend(call)


@decode(
    _triton("vllm.triton_split", _unified, "reduce_segments"),
    TRITON_SIZES
    | {"sequences": range(MOST_SPLIT_SEQUENCES + 1), "queries": range(1, MOST_SPLIT_QUERIES + 1)},
    CONTIGUOUS_HEADS,
    ANY_STRIDES,
    features=[*TRITON_FEATURES, "queries"],
)
def in_segments(call: Call) -> Tensor:
    rows, heads, head = call.query.shape
    scratch, shape = partial(call.query.new_empty, dtype=torch.float32), (rows, heads, SEGMENTS)
    return _attend(
        call,
        seq_threshold_3D=rows,
        num_par_softmax_segments=SEGMENTS,
        softmax_segm_output=scratch((*shape, 1 << (head - 1).bit_length())),
        softmax_segm_max=scratch(shape),
        softmax_segm_expsum=scratch(shape),
    )


@prefill(
    _triton("vllm.triton_diffkv", _two_sizes, "kernel_unified_attention_diffkv"),
    TRITON_SIZES | {"paged": (True,), "causal": (True,), "value_head": multiples(16, up_to=256)},
    CONTIGUOUS_HEADS,
    ANY_STRIDES,
    features=["paged", "value_head", "window", "soft_cap", "sinks", "padding"],
)
def two_head_sizes(call: Call) -> Tensor:
    return unified_attention(_two_sizes().unified_attention_diffkv, call)


@prefill(
    _triton("vllm.triton_prefill", _unpaged, "_fwd_kernel"),
    {"past": (0,), "head": TRITON_SIZES["head"]},
    CONTIGUOUS_HEADS,
    CONTIGUOUS_HEADS,
    features=["window", "sinks", "padding"],
)
def unpaged(call: Call) -> Tensor:
    limits.require(call.window != 1, "takes a reach of 0 to mean no window")
    output, (before, after) = call.new_output(), call.window_size()
    _unpaged().context_attention_fwd(
        call.query,
        call.keys,
        call.values,
        output,
        b_start_loc=call.query_starts,
        b_seq_len=call.lengths,
        max_input_len=call.max_queries,
        is_causal=call.causal,
        softmax_scale=call.scale,
        sliding_window_q=before,
        sliding_window_k=after,
        sinks=call.sinks,
    )
    return output


def _flash_attention(version: int, call: Call) -> Any:
    if call.sinks is not None:
        limits.require(call.sinks.dtype == torch.bfloat16, "takes sinks only in bfloat16")
        limits.require(len(call.sinks) <= 64, "takes sinks for at most 64 query heads")
    head, value_head = call.keys.shape[-1], call.values.shape[-1]
    if head != value_head:
        limits.require(call.sinks is None, "takes sinks only with one size of head")
        limits.require(128 < head <= 192 and 96 < value_head <= 128, "pairs only 192 with 128")
    if paged := call.block_tables is not None:
        limits.require(call.block_tables.stride(1) == 1, "needs contiguous rows of blocks")
    found = _flash().flash_attn_varlen_func(
        call.query,
        call.keys,
        call.values,
        max_seqlen_q=call.max_queries,
        cu_seqlens_q=call.query_starts,
        max_seqlen_k=call.max_keys,
        cu_seqlens_k=None if paged else call.key_starts,
        seqused_k=call.lengths if paged else None,
        block_table=call.block_tables,
        softmax_scale=call.scale,
        causal=call.causal,
        window_size=call.window_size(),
        softcap=call.soft_cap,
        s_aux=call.sinks,
        return_softmax_lse=call.lse,
        out=call.new_output(),
        fa_version=version,
    )
    return (found[0], found[1].T) if call.lse else found


def _has_flash(version: int) -> None:
    reason = _flash().fa_version_unsupported_reason(version)
    limits.available(reason is None, str(reason))


def _register_flash(version: int, both: list[str], prefill_only: list[str]) -> None:
    register = partial(
        vllm_provider,
        name=f"vllm.flash{version}",
        platforms=("cuda",),
        modes=limits.UNCOMPILED,
        dtypes=limits.HALF_PRECISION,
        setup=partial(_has_flash, version),
        evidence=calls_into(
            f"FlashAttention {version}",
            lambda: getattr(torch.ops, f"_vllm_fa{version}_C"),
            "varlen_fwd" if version == 2 else "fwd",
        ),
    )
    kernel, features = partial(_flash_attention, version), [*FLASH_FEATURES, *both]
    takes = (register, FLASH_SIZES | {"sequences": multiples(1)}, ALIGNED_HEADS, ALIGNED_HEADS)
    decode(*takes, features=[*features, "queries"])(kernel)
    prefill(*takes, features=[*features, "paged", "lse", *prefill_only])(kernel)


_register_flash(2, [], [])
_register_flash(3, ["sinks"], ["value_head"])
