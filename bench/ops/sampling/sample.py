from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from bench.lazy import torch
from bench.model.cases import Sample, Shape
from bench.numerics.bits import Bits
from bench.numerics.edges import edges
from bench.ops.checks import Expected
from bench.ops.contract import Op
from bench.ops.parameters import Flag, Integer, Real, Word
from bench.ops.problem import Problem
from bench.ops.sampling.frequencies import Drawn, candidates
from bench.ops.slicing import Slicing
from bench.ops.tensors import Dim, Index, Input, Sizes, State, Weight
from bench.served import Model, Step

PROFILES = ("drawn", "peaked", "masked", "few", "broken")
MOST_PROBED = 1 << 13
"""Logits in a general probe, unless one row has more."""
MIXED_K = (1, 2, 5, 20, 64, 1000, 1 << 30, 1 << 30)
MIXED_P = (2.0**-20, 0.25, 0.5, 0.8, 0.95, 1.0, 1.0)


def _sample(shape: Shape, values: str = "normal", **params: Any) -> Sample:
    return Sample(shape, params, values)


class SampleTokens(Op):
    """sample(logits, top_k, top_p, tokens): draws one token for each row, into `tokens`.

    A row keeps its `top_k` likeliest tokens, and of those the fewest that hold `top_p` of their
    mass. Rows are independent of each other and of earlier calls.
    """

    name = "sample"
    dims = (Dim("rows", least=0), Dim("vocabulary", most=1 << 19))
    params: ClassVar = {
        "k": Integer(1, 1 << 19, default=0, passed=False),
        "p": Real(2.0**-20, 1, default=1.0, passed=False),
        "mixed": Flag(default=False, passed=False),
        "profile": Word(PROFILES, default="drawn", passed=False),
    }
    tensors: ClassVar = {
        "logits": Input("rows vocabulary", span="vocabulary"),
        "top_k": Index("rows", encoding="int32"),
        "top_p": Weight("rows", encoding="float32"),
        "tokens": State("rows", encoding="int32"),
    }
    outputs = ()
    max_width = 16385

    def upstream(self) -> list[Sample]:
        return [_sample((3, 32000), mixed=True, profile="peaked"), _sample((1024, 50), k=8, p=0.9)]

    def rotation(self, extent: Shape) -> list[Sample]:
        rows, vocabulary = math.prod(extent[:-1]), extent[-1]
        shape = (min(rows, MOST_PROBED // min(vocabulary, 1 << 12)), vocabulary)
        ways: list[dict[str, Any]] = [{"mixed": True}, {"k": 5}, {"p": 0.5, "profile": "peaked"}]
        return [_sample(shape, **way) for way in ways] if rows * vocabulary < 1 << 18 else []

    def corners(self) -> list[Sample]:
        filters: list[dict[str, Any]] = [
            {},
            {"k": 4},
            {"p": 0.7},
            {"k": 6, "p": 0.8},
            {"mixed": True},
        ]
        frequent = [_sample((2048, 37), **each) for each in filters]
        frequent += [_sample((65537, 4)), _sample((128, 2051))]
        # A sampler that sorts only its best thousand or so candidates loses a wide nucleus.
        frequent += [_sample((96, 16411), p=0.95)]
        # A grammar may leave fewer tokens than k, and top-p must then count only those.
        frequent += [_sample((2048, 37), k=8, p=0.95, profile=each) for each in ("few", "masked")]
        # With equal logits in every call, a sampler that repeats its noise repeats its tokens.
        repeated = [
            replace(_sample((256, 64), "blank"), sequence=calls) for calls in ("twice", "replays")
        ]
        real = [
            replace(_sample(shape, mixed=True, profile=profile), spliced=True)
            for shape, profile in (
                ((2, 262144), "peaked"),
                ((5, 128256), "few"),
                ((4, 201088), "few"),
                ((6, 50257), "broken"),
                ((2, 151936), "masked"),
            )
        ]
        small = [_sample((67, 1031), mixed=True, profile=profile) for profile in PROFILES]
        return [*frequent, *repeated, *real, *small]

    def model_calls(self, model: Model, step: Step) -> Mapping[str, Sample]:
        shape = (step.tokens if step.phase == "draft" else step.sequences, model.vocabulary)
        return {
            "sampler": _sample(shape, mixed=True, profile="peaked"),
            "sampler.nucleus": _sample(shape, p=0.95, profile="peaked"),
            "sampler.grammar": _sample(shape, k=20, p=0.8, profile="masked"),
        }

    def slicings_of(self, sample: Sample) -> Sequence[Slicing]:
        """Each slice is a test of its own, and one over fewer rows sees less."""
        return [Slicing("rows")] if sample.spliced else []

    def oracle_elements(self, sample: Sample) -> int:
        rows, vocabulary = sample.shape
        return 8 * rows * (vocabulary + 16)

    def arrange(
        self, sample: Sample, drawn: dict[str, torch.Tensor], bits: Bits
    ) -> dict[str, torch.Tensor]:
        sizes = self.sizes(sample)
        top_k, top_p = _filters(sizes, bits)
        logits = _shaped(drawn["logits"][0], sizes["profile"], bits)
        found = {
            "logits": logits,
            "top_k": top_k,
            "top_p": top_p,
            "tokens": torch.full_like(top_k, -1),
        }
        return {name: tensor[None] for name, tensor in found.items()}

    def expect(self, problem: Problem) -> tuple[Expected, ...]:
        logits = problem.own("logits")
        top_k, top_p, previous = (
            problem.own(name)[:, None] for name in ("top_k", "top_p", "tokens")
        )
        # Past this, float32 cannot hold the difference between two logits.
        judged = logits.amax(-1).abs() < 2.0**100
        found = candidates(logits.where(judged[:, None], 0), top_k, top_p)
        return (Drawn.among(found, previous, judged),)


def _filters(sizes: Sizes, bits: Bits) -> tuple[torch.Tensor, torch.Tensor]:
    """A filter that is off has the whole vocabulary for k, or 1 for p."""
    rows, vocabulary = sizes["rows"], sizes["vocabulary"]
    top_k, top_p = torch.full((rows,), sizes["k"] or vocabulary), torch.full((rows,), sizes["p"])
    if sizes["mixed"]:
        top_k = torch.tensor(MIXED_K)[bits.integers((rows,), 0, len(MIXED_K) - 1)]
        top_p = torch.tensor(MIXED_P)[bits.integers((rows,), 0, len(MIXED_P) - 1)]
    return top_k.clamp_max(vocabulary), top_p


def _shaped(logits: torch.Tensor, profile: str, bits: Bits) -> torch.Tensor:
    if profile == "drawn":
        return logits
    rows, vocabulary = logits.shape
    row, columns = torch.arange(rows)[:, None], torch.arange(vocabulary)
    chosen = columns == edges(vocabulary, rows, bits)[:, None]
    if profile == "few":  # One token, or in every other row two, at the edges of tiles and splits.
        return logits.masked_fill(~(chosen | (chosen.roll(1, 0) & (row % 2 == 1))), -math.inf)
    if profile == "masked":  # A grammar leaves a few of each hundred.
        kept = (columns + bits.integers((rows, 1), 0, 96)) % 97 < 3
        return logits.masked_fill(~(kept | chosen), -math.inf)
    if profile == "broken":  # One NaN, all NaN, one infinity, all masked; sound rows between.
        every = torch.ones_like(chosen)
        flaws = (chosen, math.nan), (every, math.nan), (chosen, math.inf), (every, -math.inf)
        for turn, (where, value) in enumerate(flaws):
            logits = logits.masked_fill((row % 8 == 2 * turn + 1) & where, value)
        return logits
    # As a model's logits: a few dozen tokens hold nearly all the mass.
    likely = (columns + bits.integers((rows, 1), 0, 1 << 20)) % (vocabulary // 32 + 1) == 0
    return (logits.float() * 2 + 12 * (likely | chosen)).to(logits.dtype)
