"""Planted faults and correct variants of rotary embeddings."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.providers.pytorch import rotate
from bench.selftest.catalogue import correct, fault
from bench.selftest.parts import (
    CORRECT,
    Part,
    after,
    as_if_dense,
    before,
    cached_by_address,
)

if TYPE_CHECKING:
    from torch import Tensor

ROTARY = "rotary_embedding"


def rotation(angles: Part) -> Part:
    """`angles(cos_sin, positions)` also decides the dtype of the arithmetic."""
    return lambda query, key, positions, cos_sin, *style: tuple(
        rotate(x, angles(cos_sin, positions), *style) for x in (query, key)
    )


def _backwards(cos_sin: Tensor, positions: Tensor) -> Tensor:
    cos, sin = cos_sin[positions].float().chunk(2, -1)
    return torch.cat([cos, -sin], -1)


def _offset_in_float32(cos_sin: Tensor, positions: Tensor) -> Tensor:
    lanes = torch.arange(cos_sin.shape[1], device=cos_sin.device)
    offsets = (positions[..., None] * len(lanes) + lanes).float().long()
    return cos_sin.flatten()[offsets.clamp_max(cos_sin.numel() - 1)].float()


def _zeroes_what_does_not_turn(result: Tensor, *arguments: Any) -> None:
    *_, cos_sin, head_size, _ = arguments
    result.view(-1, head_size)[:, cos_sin.shape[1] :] = 0


def _key_left_alone(query: Tensor, key: Tensor, *rest: Any) -> Any:
    turned = CORRECT[ROTARY](query, key, *rest)
    return turned if query.shape == key.shape else (turned[0], key.clone())


fault(1, ROTARY, "turns_backwards", rotation(_backwards), "33x2x128")
fault(1, ROTARY, "table_in_bfloat16", before(ROTARY, lambda t: t.bfloat16(), 3), "33x2x128")
fault(3, ROTARY, "positions_in_16_bits", before(ROTARY, lambda p: p % 65536, 2), "table70001")
fault(3, ROTARY, "positions_in_20_bits", before(ROTARY, lambda p: p % 2**20, 2), "table1100003")
fault(3, ROTARY, "offset_in_float32", rotation(_offset_in_float32), "table163840")
fault(4, ROTARY, "grouped_key_left_alone", _key_left_alone, "33x2x128")
fault(5, ROTARY, "key_assumed_dense", before(ROTARY, as_if_dense, 1), r"key\.sliced")
fault(6, ROTARY, "rest_of_head_lost", after(ROTARY, _zeroes_what_does_not_turn), "part2")
fault(7, ROTARY, "always_neox", before(ROTARY, lambda _: True, 5), "neox0")
fault(8, ROTARY, "positions_cached", cached_by_address(ROTARY, 2), "again")
fault(
    3,
    ROTARY,
    "positions_in_17_bits",
    before(ROTARY, lambda p: p % 2**17, 2),
    "table(163840|262144)",
    suite="models",
)


def _strided(strides: Part, offset: Part = lambda x: x.storage_offset()) -> Part:
    """With a head axis, `strides(x, query)` is how far apart tokens and heads are taken to be."""

    def misread(x: Tensor, query: Tensor) -> Tensor:
        memory = x.as_strided((x.untyped_storage().nbytes() // x.itemsize,), (1,), 0)
        tokens, heads, lanes = (torch.arange(size, device=x.device) for size in x.shape)
        token_stride, head_stride = strides(x, query)
        places = tokens[:, None, None] * token_stride + heads[:, None] * head_stride
        return memory[(offset(x) + places + lanes * x.stride(2)) % len(memory)]

    def rotary_embedding(query: Tensor, key: Tensor, positions: Tensor, *rest: Any) -> Any:
        if (query.ndim, positions.ndim) == (3, 1):
            query, key = misread(query, query), misread(key, query)
        return CORRECT[ROTARY](query, key, positions, *rest)

    return rotary_embedding


def _heads_taken_for_tokens(query: Tensor, key: Tensor, positions: Tensor, *rest: Any) -> Any:
    """Three axes are taken for a batch of tokens, each with one head."""
    if query.ndim != positions.ndim + 2:
        return CORRECT[ROTARY](query, key, positions, *rest)
    turned = []
    for x in (query, key):
        each = positions.flatten().repeat(x.shape[-2]).view(x.shape[:-1])
        turned.append(CORRECT[ROTARY](x, x, each, *rest)[0])
    return tuple(turned)


_HEAD_AXIS: dict[str, Any] = {"features": ["head_axis"]}
for _name, _function in {
    "heads_assumed_adjacent": _strided(lambda x, query: (x.stride(0), x.shape[2] * x.stride(2))),
    "key_with_the_query_head_stride": _strided(lambda x, query: (x.stride(0), query.stride(1))),
    "tokens_assumed_adjacent": _strided(lambda x, query: (x.shape[1] * x.stride(1), x.stride(1))),
    "turns_the_start_of_a_wider_head": _strided(
        lambda x, query: x.stride()[:2], lambda x: x.storage_offset() - x.stride(1) + x.shape[2]
    ),
    "heads_taken_for_tokens": _heads_taken_for_tokens,
}.items():
    fault(5, ROTARY, _name, _function, "5x2x64.*head_axis", **_HEAD_AXIS)

correct(ROTARY, "all_in_dtype", rotation(lambda table, positions: table[positions]), **_HEAD_AXIS)
correct(ROTARY, "float64", rotation(lambda table, at: table[at].double()), **_HEAD_AXIS)
