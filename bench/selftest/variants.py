"""Correct implementations that differ from the usual one in every way the contract allows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.model.errors import Unsupported
from bench.selftest.catalogue import correct
from bench.selftest.parts import (
    CORRECT,
    everyones,
    gather_with,
    in_order,
    normaliser,
    own_slice,
    quantiser,
    scatter_with,
)

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup

QUANT, NORM, SCATTER, GATHER = (
    "group_quant",
    "gated_rms_norm",
    "matmul_reduce_scatter",
    "all_gather_matmul",
)


def _dense_only_column_major(x: Tensor, group_size: int) -> Any:
    if not x.is_contiguous() or x.shape[-1] % group_size or x.ndim != 2:
        raise Unsupported("needs a dense matrix of whole groups")
    codes, scales = CORRECT[QUANT](x, group_size)
    return codes, scales.mT.contiguous().mT


def _zero_groups_scale_one(peak: Tensor, largest: float) -> Tensor:
    return torch.where(peak == 0, 1.0, peak.clamp_min(1e-10) / largest)


correct(
    QUANT,
    "reciprocals",
    quantiser(
        scale=lambda p, top: p.clamp_min(1e-10) * (1 / top), divide=lambda g, s: g * s.reciprocal()
    ),
)
correct(QUANT, "ties_away_from_zero", quantiser(encode=lambda q, fp8: (q * (1 + 2**-23)).to(fp8)))
correct(QUANT, "zero_groups_scale_one", quantiser(scale=_zero_groups_scale_one))
correct(QUANT, "ignores_nan", quantiser(peak=lambda groups: groups.nan_to_num(0).abs().amax(-1)))
correct(QUANT, "dense_only_column_major", _dense_only_column_major)


def _through_exp2(x: Tensor, gate: Tensor) -> Tensor:
    return x.float() * (gate.float() / (1 + torch.exp2(gate.float() * -1.4426950408889634)))


def _rounded_h(x: Tensor, gate: Tensor) -> Tensor:
    return (x.float() * torch.nn.functional.silu(gate.float())).to(x.dtype).float()


correct(
    NORM, "rounds_before_weight", normaliser(weigh=lambda n, weight: n.to(weight.dtype) * weight)
)
correct(NORM, "rounds_h", normaliser(gated=_rounded_h))
correct(
    NORM, "exp2_and_sqrt", normaliser(_through_exp2, inverse=lambda e, eps: 1 / (e + eps).sqrt())
)
correct(
    NORM,
    "norm_squared",
    normaliser(energy=lambda h, _: h.norm(dim=-1, keepdim=True) ** 2 / h.shape[-1]),
)


def _returns_input_when_alone(x: Tensor, group: ProcessGroup) -> Tensor:
    return x if group.size() == 1 else in_order(everyones(x, group).flip(0))


correct(
    "all_reduce", "float32_once", lambda x, group: in_order(everyones(x, group).float()).to(x.dtype)
)
correct("all_reduce", "backwards_in_dtype", _returns_input_when_alone)
correct(
    "all_reduce",
    "declared_in_place",
    lambda x, group: (
        CORRECT["all_reduce"](x, group)
        if 0 in x.stride()
        else x.copy_(CORRECT["all_reduce"](x, group))
    ),
    departures={"in_place": True},
)


def _by_broadcasts(x: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    shards = [x.clone(memory_format=torch.contiguous_format) for _ in range(group.size())]
    for source, shard in enumerate(shards):
        torch.distributed.broadcast(shard, group=group, group_src=source)
    return torch.cat(shards, dim)


def _ring_order(x: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    return own_slice(in_order(everyones(x, group).roll(-group.rank() - 1, 0)), dim, group)


correct("all_gather", "by_broadcasts", _by_broadcasts)
correct(
    "all_gather",
    "joins_a_stack",
    lambda x, dim, group: torch.cat(everyones(x, group).unbind(), dim),
)
correct("reduce_scatter", "ring_order", _ring_order)
correct(
    "reduce_scatter",
    "float32_on_the_wire",
    lambda x, dim, group: CORRECT["reduce_scatter"](x.float(), dim, group).to(x.dtype),
)


def _split_k_backwards(a: Tensor, b: Tensor) -> Tensor:
    pieces = zip(a.float().split(512, -1), b.float().split(512), strict=True)
    return in_order(torch.stack([x @ y for x, y in pieces]).flip(0)).to(a.dtype)


correct(
    SCATTER,
    "float32_partials",
    lambda a, b, dim, group: CORRECT[SCATTER](a.float(), b.float(), dim, group).to(a.dtype),
)
correct(SCATTER, "split_k_backwards", scatter_with(_split_k_backwards))
correct(GATHER, "split_k_backwards", gather_with(_split_k_backwards))
correct(GATHER, "transposed_product", gather_with(lambda a, b: (b.mT @ a.mT).mT))
