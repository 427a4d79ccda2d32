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
from bench.ops.slicing import Slicing
from bench.ops.tensors import ROWS, Dim, Index, Input, Output, Sizes, Weight
from bench.served import Model, Step, lanes


def _sample(
    shape: Shape, group: int, neox: int, part: int = 1, table: int = 67, **more: Any
) -> Sample:
    """`group` query heads per key head; 1/`part` of a head turns; `table` positions."""
    return Sample(shape, {"group": group, "neox": neox, "part": part, "table": table, **more})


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
        "head_axis": Flag(default=False, feature=True, passed=False),
    }
    tensors: ClassVar = {
        "query": Input("rows query_heads", span="head"),
        "key": Input("rows key_heads", span="head"),
        "positions": Index("rows", below="table"),
        "cos_sin": Weight("table turning", indexed=True),
    }
    outputs: ClassVar = {"query": Output("rows query_heads"), "key": Output("rows key_heads")}
    slicings = (Slicing("rows"),)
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

    def variants(self, extent: Shape) -> list[Sample]:
        ways = self.rotation(extent)[:3:2]
        return [replace(way, params=way.params | {"head_axis": True}) for way in ways]

    def corners(self) -> list[Sample]:
        heads = [_sample((5, 2, head), 7, neox) for head in (96, 112, 256) for neox in (0, 1)]
        # Each head may be the end of a wider one, as in latent attention.
        apart = [
            replace(
                _sample((5, 2, 64), 4, neox, head_axis=True), layouts=dict.fromkeys(names, view)
            )
            for names in (["query"], ["key"], ["query", "key"])
            for view, neox in ((lanes(128, 192), 0), ("packed", 1))
        ]
        # Positions past 16 and 20 bits, and offsets into the table that float32 cannot hold.
        long = [
            _sample((9, 1, 8), 2, 1, table=70001),
            replace(_sample((9, 1, 8), 2, 0, table=1_100_003), spliced=True),
            replace(_sample((9, 2, 128), 4, 1, table=163_840), spliced=True),
        ]
        return [*heads, *long, _sample((3, 1, 64), 128, 0), *apart]

    def fit(self, sample: Sample, ranks: int) -> Sample:
        sample = super().fit(sample, ranks)
        return sample.resized(-1, round_up(sample.shape[-1], 2 * int(sample.params["part"])))

    def sizes(self, sample: Sample) -> Sizes:
        sizes = super().sizes(sample)
        head, counts = sizes["head"], (sizes["heads"] * sizes["group"], sizes["heads"])
        query, key = ((count, head) if sizes["head_axis"] else count * head for count in counts)
        return {**sizes, "turning": head // sizes["part"], "query_heads": query, "key_heads": key}

    def keeps_rows_apart(self, sample: Sample) -> bool:
        """Tiling takes the rows for the last axis but one."""
        return not sample.params.get("head_axis")

    def oracle_elements(self, sample: Sample) -> int:
        return math.prod(sample.shape) * int(sample.params["group"])

    def scalars(self, sample: Sample, context: CallContext) -> tuple[Any, ...]:
        return sample.shape[-1], sample.params["neox"] == 1

    def model_calls(self, model: Model, step: Step) -> dict[str, Sample]:
        calls = {}
        for layer in model.attentions:
            if layer.turning and not layer.head % layer.turning:
                shape, part = (
                    (step.tokens, layer.key_heads, layer.head),
                    layer.head // layer.turning,
                )
                # A norm of each head leaves the query and the key dense.
                views = (
                    {} if layer.head_norm else {name: layer.views[name] for name in self.outputs}
                )
                call = _sample(shape, layer.group, layer.neox, part, model.context)
                calls[layer.name] = replace(call, layouts=views)
        if latent := model.latent:
            shape, views = (step.tokens, 1, latent.turning), latent.views
            call = _sample(shape, latent.heads, latent.neox, 1, model.context, head_axis=True)
            layouts = {"query": views["query_rotary"], "key": views["key_rotary"]}
            calls["latent"] = replace(call, layouts=layouts)
        return calls

    def expect(self, problem: Problem) -> tuple[Expected, ...]:
        angles = problem.take("cos_sin", problem.own("positions")).unsqueeze(-2)
        return tuple(_rotated(problem.own(name), angles, problem) for name in self.outputs)


def _rotated(x: torch.Tensor, angles: torch.Tensor, problem: Problem) -> Expected:
    head, turning = problem.shape[-1], angles.shape[-1]
    half, lane = turning // 2, torch.arange(turning)
    if problem.params["neox"]:
        pair, partner, sign = lane % half, (lane + half) % turning, lane // half * 2 - 1
    else:
        pair, partner, sign = lane // 2, lane ^ 1, lane % 2 * 2 - 1
    heads = x if problem.params["head_axis"] else x.unflatten(-1, (x.shape[-1] // head, head))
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
        torch.cat([turned.value, kept], -1).view(x.shape),
        torch.cat([turned.bound, kept_bound], -1).view(x.shape),
        turned.dtype,
    )
