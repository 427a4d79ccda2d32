"""FlashInfer's batch decoding: on tensor cores, and as `flashinfer.cuda_cores` without."""

from __future__ import annotations

from functools import cache, partial
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.providers import calls, limits
from bench.providers.flashinfer.library import kernel, module

if TYPE_CHECKING:
    from torch import Tensor

WORKSPACE_BYTES = 256 << 20
HEAD_SIZES = (64, 128, 256)
CUDA_CORE_GROUPS = (1, 2, 3, 4, 8)

_decode = module("decode")


@cache
def _wrapper(tensor_cores: bool) -> Any:
    workspace = torch.zeros(WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")
    return _decode().BatchDecodeWithPagedKVCacheWrapper(
        workspace, "NHD", use_tensor_cores=tensor_cores, backend="fa2"
    )


def _attend(
    wrapper: Any,
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    tables: Tensor,
    lengths: Tensor,
    scale: float,
) -> Any:
    _, block, key_heads, head_size = keys.shape
    limits.require(head_size in HEAD_SIZES, "takes heads of 64, 128 or 256")
    limits.require(query.stride(1) == keys.stride(3) == 1, "needs contiguous heads")
    limits.require(keys.stride() == values.stride(), "needs the same strides in both caches")
    heads, pages = calls.split_heads(query, head_size), (lengths + block - 1) // block
    wrapper.plan(
        torch.nn.functional.pad(pages.cumsum(0), (1, 0)).int(),
        tables[torch.arange(tables.shape[1], device=tables.device) < pages[:, None]],
        (lengths - 1) % block + 1,
        heads.shape[1],
        key_heads,
        head_size,
        block,
        q_data_type=query.dtype,
        kv_data_type=keys.dtype,
        sm_scale=scale,
    )
    return wrapper.run(heads, (keys, values)).flatten(1)


# The plan reads the lengths on the host, so a graph cannot hold it.
_attention = partial(kernel, "paged_attention", _decode, modes=("eager",))


@_attention("get_batch_prefill_module", setup=partial(_wrapper, True))
def tensor_cores(*arguments: Any) -> Any:
    return _attend(_wrapper(True), *arguments)


@_attention("get_batch_decode_module", name="flashinfer.cuda_cores", setup=partial(_wrapper, False))
def cuda_cores(query: Tensor, keys: Tensor, *others: Any) -> Any:
    group = query.shape[1] // (keys.shape[2] * keys.shape[3])
    limits.require(group in CUDA_CORE_GROUPS, "takes 1, 2, 3, 4 or 8 query heads per key head")
    return _attend(_wrapper(False), query, keys, *others)
