"""Kinds 3 and 4: 32-bit offsets, tails and size thresholds."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bench.model.results import Kind
from bench.selftest.catalogue import fault
from bench.selftest.parts import (
    CORRECT,
    after,
    before,
    gather_with,
    lose_tail,
    normaliser,
    offsets_wrap,
    quantiser,
    scatter_with,
)

if TYPE_CHECKING:
    from torch import Tensor


def _no_empty_launch(x: Tensor, group_size: int) -> Any:
    if not x.numel():
        raise RuntimeError("invalid configuration argument")
    return CORRECT["group_quant"](x, group_size)


def _sum_skips_tail(h: Tensor, _: object) -> Tensor:
    span = h.shape[-1]
    return h[..., : span - span % 8 if span > 8 else span].square().sum(-1, True) / span


def _k_tail_dropped(a: Tensor, b: Tensor) -> Tensor:
    depth = b.shape[0] - b.shape[0] % 32 if b.shape[0] > 1024 else b.shape[0]
    return a[..., :depth] @ b[:depth]


QUANT, NORM = "group_quant", "gated_rms_norm"
for _op in (QUANT, NORM, "all_reduce"):
    fault(3, _op, "row_offset", before(_op, offsets_wrap), "tp.*far")
fault(3, NORM, "gate_offset", before(NORM, offsets_wrap, 1), "tp.*far")

fault(4, QUANT, "empty_launch", _no_empty_launch, "/0x", Kind.EXCEPTION)
fault(
    4,
    QUANT,
    "last_partial_block",
    after(QUANT, lose_tail(32), lambda x: x.numel() // 128 % 16 == 15),
)
fault(4, QUANT, "ragged_group_padded_with_one", quantiser(padding=1.0), "203")
fault(
    4,
    QUANT,
    "grid_limit",
    after(QUANT, lose_tail(32), lambda x: len(x) > 65535 and x.ndim == 2),
    "/6553.x",
)
fault(4, NORM, "sum_skips_tail", normaliser(energy=_sum_skips_tail))
fault(
    4,
    NORM,
    "one_block_only",
    normaliser(energy=lambda h, _: h[..., :16384].square().sum(-1, True) / h.shape[-1]),
    "x16385",
)
fault(
    4, "all_reduce", "vector_tail", after("all_reduce", lose_tail(), lambda x: x.numel() % 8 == 1)
)
fault(
    4,
    "all_reduce",
    "exactly_512_kib",
    after("all_reduce", lose_tail(), lambda x: x.nbytes == 512 << 10),
    "tiled",
)
fault(
    4,
    "all_reduce",
    "exactly_8_mib",
    after("all_reduce", lose_tail(), lambda x: x.nbytes == 8 << 20),
    "tiled",
)
fault(
    4,
    "all_reduce",
    "local_above_16_mib",
    after("all_reduce", lambda out, x, _: out.copy_(x), lambda x: x.nbytes > 16 << 20),
    "x1024.*tiled",
)
fault(
    4,
    "all_gather",
    "buffer_of_1_mib",
    after("all_gather", lose_tail(), lambda x: x.nbytes > 1 << 20),
    "tiled",
)
fault(
    4,
    "reduce_scatter",
    "odd_share",
    after("reduce_scatter", lose_tail(), lambda x: x.numel() % 4 == 2),
)
fault(4, "matmul_reduce_scatter", "k_tail", scatter_with(_k_tail_dropped), "x(1025|2049|4097)x")
fault(4, "all_gather_matmul", "k_tail", gather_with(_k_tail_dropped), "x(1025|2049|4097)x")
fault(
    4,
    "all_gather_matmul",
    "last_row_tile",
    after("all_gather_matmul", lose_tail(4), lambda a: len(a) % 128 == 1 < len(a)),
    "/129x",
)
