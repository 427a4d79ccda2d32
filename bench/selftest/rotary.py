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


def _zeroes_what_does_not_turn(result: Tensor, *arguments: Any) -> None:
    *_, cos_sin, head_size, _ = arguments
    result.view(-1, head_size)[:, cos_sin.shape[1] :] = 0


def _key_left_alone(query: Tensor, key: Tensor, *rest: Any) -> Any:
    turned = CORRECT[ROTARY](query, key, *rest)
    return turned if query.shape == key.shape else (turned[0], key.clone())


fault(1, ROTARY, "turns_backwards", rotation(_backwards), "33x2x128")
fault(1, ROTARY, "table_in_bfloat16", before(ROTARY, lambda t: t.bfloat16(), 3), "33x2x128")
fault(3, ROTARY, "positions_in_16_bits", before(ROTARY, lambda p: p % 65536, 2), "table70001")
fault(4, ROTARY, "grouped_key_left_alone", _key_left_alone, "33x2x128")
fault(5, ROTARY, "key_assumed_dense", before(ROTARY, as_if_dense, 1), r"key\.sliced")
fault(6, ROTARY, "rest_of_head_lost", after(ROTARY, _zeroes_what_does_not_turn), "part2")
fault(7, ROTARY, "always_neox", before(ROTARY, lambda _: True, 5), "neox0")
fault(8, ROTARY, "positions_cached", cached_by_address(ROTARY, 2), "again")


correct(ROTARY, "all_in_dtype", rotation(lambda cos_sin, positions: cos_sin[positions]))
correct(ROTARY, "float64", rotation(lambda cos_sin, positions: cos_sin[positions].double()))
