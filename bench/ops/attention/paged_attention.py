from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, ClassVar

from bench.lazy import torch
from bench.model.cases import Sample, Shape
from bench.numerics.bits import Bits
from bench.numerics.formats import FLOAT32
from bench.ops.attention.paging import Pool
from bench.ops.bounds.exponentials import softmax_range
from bench.ops.bounds.sums import dot_products
from bench.ops.checks import Expected
from bench.ops.contract import CallContext, Op, round_up
from bench.ops.parameters import Flag, Integer, Real
from bench.ops.problem import Problem
from bench.ops.tensors import Dim, Index, Input, Sizes, Weight

CACHES = ("key_cache", "value_cache")
MOST_GATHERED = 1 << 20
"""Elements of keys that a general probe may make a call read."""
VACANT = {"key_cache": 2.0**4, "value_cache": 2.0**14}
"""What slots past a sequence's end hold: read without a mask, they swamp the result."""


def _sample(shape: Shape, group: int, block: int = 16, gain: float = 1, **more: int) -> Sample:
    """`group` query heads per key head. The scale is `gain` / sqrt(head size)."""
    return Sample(shape, {"group": group, "block": block, "gain": gain, **more})


def _pool(sample: Sample) -> Pool:
    sequences, longest = sample.shape[:2]
    return Pool(sequences, longest, int(sample.params["block"]), bool(sample.params.get("private")))


class PagedAttention(Op):
    """paged_attention(query, key_cache, value_cache, block_tables, lengths, scale): decoding.

    A shape is (sequences, longest length, key heads, head size).
    """

    name = "paged_attention"
    dims = (Dim("sequences", least=0, independent=True), Dim("longest"), Dim("heads"), Dim("head"))
    params: ClassVar = {
        "group": Integer(1, 1024),
        "block": Integer(1, 4096),
        "gain": Real(2.0**-10, 2.0**10),
        "private": Flag(default=False),
        "vacant_nan": Flag(default=False),
    }
    tensors: ClassVar = {
        "query": Input("sequences heads*group*head", span="head"),
        **dict.fromkeys(CACHES, Weight("blocks block heads head", span="head")),
        "block_tables": Index("sequences table_width", encoding="int32"),
        "lengths": Index("sequences", encoding="int32"),
    }
    intermediates = ("scores", "query")
    max_width = 8193

    def upstream(self) -> list[Sample]:
        return [_sample((7, 523, 2, 128), 4), _sample((5, 70, 3, 64), 1, block=32)]

    def rotation(self, extent: Shape) -> list[Sample]:
        sequences, longest = math.prod(extent[:-1]), -(-extent[-1] // 8)
        return [
            _sample((sequences, longest, heads, head), group, 16, gain)
            for heads, head, group, gain in ((2, 32, 2, 1), (1, 32, 3, 2), (1, 64, 1, 0.5))
            if sequences * round_up(longest + 16, 16) * heads * head <= MOST_GATHERED
        ]

    def corners(self) -> list[Sample]:
        # Long sequences are cut into partitions, which a second pass joins.
        lengths = [_sample((3, n, 1, 32), 3, gain=2) for n in (2047, 2049, 4100, 16385)]
        heads = [(80, 1, 16), (96, 7, 16), (128, 8, 32), (128, 32, 16), (256, 2, 64), (64, 4, 1)]
        return [
            *lengths,
            *(_sample((5, 131, 2, head), group, block) for head, group, block in heads),
            replace(_sample((65537, 3, 1, 16), 1, block=4), tiled=True),
            *(replace(_sample((4, 40, 2, 32), 2), layouts={name: "far"}) for name in CACHES),
            # Memory that was never written may hold NaN, which a weight of zero does not hide.
            _sample((5, 131, 2, 128), 4, vacant_nan=1),
            _sample((5, 70, 3, 64), 1, block=32, vacant_nan=1),
            _sample((3, 2049, 1, 32), 3, vacant_nan=1),
        ]

    def sizes(self, sample: Sample) -> Sizes:
        sizes, pool = super().sizes(sample), _pool(sample)
        return {**sizes, "blocks": pool.blocks, "table_width": pool.table_width}

    def arrange(
        self, sample: Sample, drawn: dict[str, torch.Tensor], bits: Bits
    ) -> dict[str, torch.Tensor]:
        tables, lengths, vacant = _pool(sample).deal(bits)
        filling = dict.fromkeys(CACHES, math.nan) if sample.params.get("vacant_nan") else VACANT
        caches = {
            name: drawn[name].masked_fill(vacant[..., None, None], filling[name]) for name in CACHES
        }
        return caches | {"block_tables": tables[None], "lengths": lengths[None]}

    def scalars(self, sample: Sample, context: CallContext) -> tuple[Any, ...]:
        return (sample.params["gain"] / sample.shape[-1] ** 0.5,)

    def model_shapes(self) -> list[Sample]:
        return [_sample(shape, 4, private=1) for shape in ((16, 1024, 8, 128), (2, 8192, 8, 128))]

    def expect(self, problem: Problem) -> tuple[Expected, ...]:
        query, keys, values, tables, lengths = map(problem.own, self.tensors)
        (blocks, block, heads, head), group = keys.shape, problem.params["group"]
        problem, scale = replace(problem, whole_numbers=False), problem.params["gain"] / head**0.5

        # The order of the tokens is immaterial, so each sequence weighs every slot of the pool.
        slots = (tables.unsqueeze(-1) * block + torch.arange(block)).flatten(1)
        live = (torch.arange(slots.shape[1]) < lengths.unsqueeze(1)).double()
        uses = live.new_zeros(len(query), blocks * block).scatter_add_(1, slots, live)
        keys, values = (cache.flatten(0, 1).transpose(0, 1) for cache in (keys, values))
        uses, terms = (t.repeat_interleave(group, 0) for t in (uses, lengths.double()[:, None]))
        # A key that is not finite spoils a whole head; such a value, only its own column.
        spoiled = uses @ (keys.sum(-1, keepdim=True) + values).isfinite().logical_not().double()
        keys, values = keys.nan_to_num(0, 0, 0), values.nan_to_num(0, 0, 0)
        query = query.unflatten(1, (heads, group, head)).transpose(0, 1).flatten(1, 2)
        scores, errors = dot_products(query, keys.mT, problem, head + 2)
        if "query" in problem.departures.rounds:
            errors += problem.rounding(query * scale) @ keys.abs().mT / scale
        if "scores" in problem.departures.rounds:  # Both before and after they are scaled.
            errors += problem.rounding(scores.abs() + errors)
            errors += problem.rounding((scores.abs() + errors) * scale) / scale
            # A mask that is added does not hide a score which has overflowed.
            errors.masked_fill_(errors.isinf().any(-1, keepdim=True), math.inf)
        scores = (
            scores.mul_(scale).add_(uses.clamp_min(1).log_()).masked_fill_(uses == 0, -math.inf)
        )
        weights, least, most = softmax_range(scores, errors.mul_(scale), terms)

        # The dtype may round a weight, the weights in their sum, and a partition's result.
        lost, unit = problem.underflow(problem.format), problem.format.unit
        if problem.matmuls_flush():
            lost = problem.format.tiny
        relative = (6 if problem.truncates() else 3) * unit + terms * (4 * FLOAT32.unit + lost)
        doubt = torch.maximum(most - weights, weights - least).add_(most * relative).add_(lost)
        slack = doubt.mul_(uses) @ values.abs() + 2 * lost + 2 * terms * FLOAT32.tiny
        overflows = (uses @ values.abs() > FLOAT32.max) | (spoiled > 0)
        value, slack = (
            tensor.unflatten(1, (len(lengths), group)).transpose(0, 1).flatten(1)
            for tensor in (weights @ values, slack.masked_fill_(overflows, math.inf))
        )
        return (problem.rounded(value, slack),)
