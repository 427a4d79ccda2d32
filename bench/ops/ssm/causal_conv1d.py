from __future__ import annotations

import math
from typing import ClassVar

from bench.lazy import torch
from bench.model.cases import Sample, Shape
from bench.numerics.formats import FLOAT32
from bench.ops.bounds.exponentials import gated_product
from bench.ops.checks import Expected
from bench.ops.parameters import Flag, Integer, Word
from bench.ops.problem import Problem
from bench.ops.slicing import Slicing
from bench.ops.ssm.batches import (
    BATCH_PARAMS,
    BATCH_TENSORS,
    DRAFTS,
    PADDING,
    TOKENS,
    Batch,
    Stateful,
    batch_params,
)
from bench.ops.tensors import Dim, Index, Input, Output, Sizes, State, Weight
from bench.served import Model, Step

STEEPEST_SILU = 1.1


class CausalConv1d(Stateful):
    """causal_conv1d(x, weight, states, offsets, slots, resumes, activation).

    Each channel of each sequence is filtered over its last `taps` inputs, the newest last. A slot
    holds the inputs before the sequence's first, and is left with those before its next. With
    drafts it holds a longer run, in which the `accepted` tokens of the last step say where to read.
    """

    name = "causal_conv1d"
    dims = (TOKENS, Dim("channels", most=1 << 17))
    params: ClassVar = {
        "taps": Integer(2, 8, default=4, passed=False),
        "activation": Word(("silu", "none"), default="silu"),
        "biased": Flag(default=False, passed=False, feature=True),
        **BATCH_PARAMS,
        "drafts": DRAFTS,
    }
    tensors: ClassVar = {
        "x": Input("tokens channels"),
        "weight": Weight("channels taps", span="taps"),
        "states": State("pool history channels", indexed=True),
        **BATCH_TENSORS,
        "bias": Weight("channels", when="biased"),
        "accepted": Index("sequences", encoding="int32", when="drafts"),
    }
    outputs: ClassVar = {"output": Output("tokens channels")}
    intermediates = ("products",)
    slicings = (Slicing("channels"),)

    def upstream(self) -> list[Sample]:
        return [
            Sample((9, 2064), {"phase": "decode"}),
            Sample((249, 64), {"batch": 4}),
            Sample((30, 4096), {"batch": 10, "biased": True, "padding": True}),
            Sample((11, 2064), {"phase": "decode", "drafts": 3}),
        ]

    def rotation(self, extent: Shape) -> list[Sample]:
        *rows, width = extent
        ways = (
            {"batch": 5},
            {"phase": "decode"},
            {"taps": 3, "activation": "none", "biased": True, "batch": 2},
            {"taps": 2, "biased": True, "phase": "decode", "padding": True},
            {"taps": 5, "batch": 9, "padding": True},
            {"phase": "decode", "drafts": 3},
        )
        return [Sample((max(math.prod(rows), 1), width), way) for way in ways]

    def corners(self) -> list[Sample]:
        return [
            *(Sample((40, 96), {"taps": taps, "batch": 9}) for taps in range(2, 9)),
            *(Sample((5, 96), {"taps": taps, "phase": "decode"}) for taps in range(2, 9)),
            *(
                Sample((37, 96), {"taps": taps, "phase": "decode", "drafts": drafts})
                for taps, drafts in ((2, 8), (3, 1), (4, 2), (4, 6), (5, 4), (6, 3), (7, 5), (8, 2))
            ),
            Sample((9000, 16), {"batch": 1024}),
            Sample((66_000, 2), {"phase": "decode"}),
            Sample((12, 128), {"phase": "decode"}, layouts={"states": "far"}),
            Sample((12, 128), {"phase": "decode", "drafts": 2}, layouts={"states": "far"}),
        ]

    def model_calls(self, model: Model, step: Step) -> dict[str, Sample]:
        layer = model.mamba or model.delta
        if layer is None:
            return {}
        params = {"taps": layer.taps, "biased": layer is model.mamba, **batch_params(step)}
        layouts = {"x": layer.views["conv"]}
        return {"convolution": Sample((step.tokens, layer.channels), params, layouts=layouts)}

    def sizes(self, sample: Sample) -> Sizes:
        sizes = super().sizes(sample)
        return {**sizes, "history": sizes["taps"] - 2 + max(sizes["drafts"], 1)}

    def oracle_elements(self, sample: Sample) -> int:
        sizes = self.sizes(sample)
        return int((sizes["tokens"] + sizes["sequences"] * sizes["history"]) * sizes["channels"])

    def expect(self, problem: Problem) -> tuple[Expected, ...]:
        batch, x, weight = Batch.of(problem), problem.own("x"), problem.own("weight")
        history = weight.shape[1] - 1
        # Each sequence's inputs in one run, behind those of its slot.
        firsts = batch.starts + history * torch.arange(len(batch.starts))
        window = firsts[batch.sequence] + batch.position
        inputs = x.new_empty(len(window) + history * len(firsts), x.shape[1])
        past = held = batch.initial_states(problem)
        if drafted := "accepted" in problem.inputs:
            accepted = problem.own("accepted")[problem.own("slots") != PADDING, None]
            past = held[torch.arange(len(held))[:, None], accepted - 1 + torch.arange(history)]
        inputs[firsts[:, None] + torch.arange(history)] = past
        inputs[window + history] = x[batch.source]

        bias = problem.own("bias") if "bias" in problem.inputs else x.new_zeros(x.shape[1])
        total = bias.expand(len(window), -1)
        size, slack = total.abs(), problem.flushed(total)
        for tap, factor in enumerate(weight.unbind(1)):
            seen = inputs[window + tap]
            product = seen * factor
            total, size = total + product, size + product.abs()
            slack = slack + problem.rounding_of("products", product)
            if problem.flushes():
                slack += problem.flushed(seen) * factor.abs() + seen.abs() * problem.flushed(factor)
        slack = slack + (history + 2) * problem.rounding(2 * size, FLOAT32)
        if problem.params["activation"] == "silu":
            total, _, error = gated_product(torch.ones_like(total), total, problem)
            slack = STEEPEST_SILU * slack + error

        # Any draft may be rejected, so a slot of drafts drops only its oldest input.
        ends = (firsts + history + batch.lengths)[:, None]
        rows = (firsts[:, None] + 1 if drafted else ends - history) + torch.arange(held.shape[1])
        kept = torch.where((rows < ends)[..., None], inputs[rows.minimum(ends - 1)], held)
        return (
            batch.in_rows(problem.rounded(total, slack), len(x)),
            problem.written_at("states", batch.writes, problem.copied(kept)),
        )
