from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, ClassVar

from bench.lazy import torch
from bench.model.cases import Sample, Shape
from bench.numerics.formats import FLOAT32
from bench.ops.checks import Expected
from bench.ops.contract import CallContext, Op, round_up
from bench.ops.parameters import Flag, Integer
from bench.ops.problem import Problem
from bench.ops.tensors import ROWS, Dim, Index, Input, Sizes, Weight


def _sample(shape: Shape, group: int, neox: int, part: int = 1, table: int = 67) -> Sample:
    """`group` query heads per key head; 1/`part` of a head turns; `table` positions."""
    return Sample(shape, {"group": group, "neox": neox, "part": part, "table": table})


class RotaryEmbedding(Op):
    """rotary_embedding(query, key, positions, cos_sin, head_size, neox): both, rotated.

    A shape is (..., tokens, key heads, head size).
    """

    name = "rotary_embedding"
    dims = (replace(ROWS, axes=range(1, 7)), Dim("heads"), Dim("head"))
    params: ClassVar = {
        "group": Integer(1, 1024),
        "neox": Flag(),
        "part": Integer(1, 64),
        "table": Integer(1, 1 << 24),
    }
    tensors: ClassVar = {
        "query": Input("rows heads*group*head", span="head"),
        "key": Input("rows heads*head", span="head"),
        "positions": Index("rows", below="table"),
        "cos_sin": Weight("table turning"),
    }
    outputs = ("query", "key")
    max_width = 16385

    def upstream(self) -> list[Sample]:
        return [_sample((33, 2, 128), 4, 1, table=2048), _sample((11, 3, 64), 1, 0, part=2)]

    def rotation(self, extent: Shape) -> list[Sample]:
        *rows, width = extent
        ways = [(32, 4, 1, 1), (64, 2, 0, 1), (128, 1, 1, 2), (80, 1, 0, 4)]
        if width <= 512:
            ways += [(width, 1, 1, 1), (width, 1, 0, 1)]
        return [
            _sample((*(rows or [1]), -(-width // (head * group)), head), group, neox, part)
            for head, group, neox, part in ways
            if head * group <= max(width, 32)
        ]

    def corners(self) -> list[Sample]:
        heads = [_sample((5, 2, head), 7, neox) for head in (96, 112, 256) for neox in (0, 1)]
        return [*heads, _sample((9, 1, 8), 2, 1, table=70001), _sample((3, 1, 64), 128, 0)]

    def fit(self, sample: Sample, ranks: int) -> Sample:
        sample = super().fit(sample, ranks)
        return sample.resized(-1, round_up(sample.shape[-1], 2 * int(sample.params["part"])))

    def sizes(self, sample: Sample) -> Sizes:
        sizes = super().sizes(sample)
        return {**sizes, "turning": sizes["head"] // sizes["part"]}

    def scalars(self, sample: Sample, context: CallContext) -> tuple[Any, ...]:
        return sample.shape[-1], sample.params["neox"] == 1

    def model_shapes(self) -> list[Sample]:
        # The rate counts the whole table as read, so it has one row per token.
        llama = [_sample((tokens, 8, 128), 8, 1, table=tokens) for tokens in (16, 4096)]
        return [*llama, _sample((4096, 1, 64), 128, 0, table=4096)]

    def expect(self, problem: Problem) -> tuple[Expected, ...]:
        angles = problem.own("cos_sin")[problem.own("positions")].unsqueeze(-2)
        return tuple(_rotated(problem.own(name), angles, problem) for name in self.outputs)


def _rotated(x: torch.Tensor, angles: torch.Tensor, problem: Problem) -> Expected:
    head, turning = problem.shape[-1], angles.shape[-1]
    half, lanes = turning // 2, torch.arange(turning)
    if problem.params["neox"]:
        pair, partner, sign = lanes % half, (lanes + half) % turning, lanes // half * 2 - 1
    else:
        pair, partner, sign = lanes // 2, lanes ^ 1, lanes % 2 * 2 - 1
    heads = x.unflatten(-1, (x.shape[-1] // head, head))
    factors = [
        (heads[..., :turning], angles[..., pair]),
        (heads[..., partner], angles[..., half + pair] * sign),
    ]
    products = [left * right for left, right in factors]
    # Each product may be rounded to float32, and then to the dtype.
    slack = (products[0].abs() + products[1].abs()) * 2 * FLOAT32.unit
    slack = slack + sum(problem.rounding(product.abs() + slack) for product in products)
    for left, right in factors if problem.flushes() else ():
        slack += problem.flushed(left) * right.abs() + left.abs() * problem.flushed(right)
    turned, kept = problem.rounded(products[0] + products[1], slack), heads[..., turning:]
    kept_bound = problem.flushed(kept).masked_fill_(~kept.isfinite(), math.inf)
    return Expected(
        torch.cat([turned.value, kept], -1).flatten(-2),
        torch.cat([turned.bound, kept_bound], -1).flatten(-2),
        turned.dtype,
    )
