"""AITER's rotary embeddings, which turn a view of each head's first elements in place."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from bench.model.domain import Domain
from bench.providers import calls, departures, limits
from bench.providers.aiter.library import hip, module, triton

if TYPE_CHECKING:
    from torch import Tensor

_hip = module("rope")
_triton = module("triton.rope.rope")
_LAYOUT = {"reuse_freqs_front_part": True, "nope_first": False}


def _turning(x: Tensor, cos_sin: Tensor, head_size: int) -> Tensor:
    heads = x if x.ndim == 3 else calls.split_heads(x, head_size)
    return heads[..., : cos_sin.shape[1]]


@hip(
    "rotary_embedding",
    _hip,
    "rope_cached_positions_2c_fwd_impl",
    departures=departures.IN_PLACE,
    domain=replace(calls.ROTARY_DOMAIN, row_axes=[1]),
    features=["head_axis"],
)
def rotary_embedding(
    query: Tensor, key: Tensor, positions: Tensor, cos_sin: Tensor, head_size: int, neox: bool
) -> tuple[Tensor, Tensor]:
    turning = (_turning(x, cos_sin, head_size)[None] for x in (query, key))
    cos, sin = (half.contiguous() for half in cos_sin[:, None, None].chunk(2, -1))
    _hip().rope_cached_positions_2c_fwd_inplace(
        *turning, cos, sin, positions[None], int(not neox), **_LAYOUT
    )
    return query, key


@triton(
    "rotary_embedding",
    setup=_triton,
    departures=departures.IN_PLACE,
    domain=Domain(
        sizes=dict.fromkeys(("head", "part"), limits.POWERS_OF_TWO),
        layouts=limits.NO_BROADCAST,
        row_axes=[1],
    ),
    features=["head_axis"],
)
def rotary_embedding_triton(
    query: Tensor, key: Tensor, positions: Tensor, cos_sin: Tensor, head_size: int, neox: bool
) -> tuple[Tensor, Tensor]:
    turning = (_turning(x, cos_sin, head_size) for x in (query, key))
    _triton().rope_cached_thd_positions_2c_fwd_inplace(
        *turning, *cos_sin.chunk(2, -1), positions, int(not neox), **_LAYOUT
    )
    return query, key
