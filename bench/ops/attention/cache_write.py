from __future__ import annotations

import math
from dataclasses import replace
from typing import ClassVar

from bench.lazy import torch
from bench.model.cases import Sample
from bench.numerics.bits import Bits
from bench.numerics.formats import FLOAT32, FORMATS, FP8
from bench.ops.checks import Expected
from bench.ops.contract import Op
from bench.ops.parameters import Integer, Word
from bench.ops.problem import Problem
from bench.ops.quant.group_quant import nearest_codes
from bench.ops.tensors import Dim, Index, Input, Output, Sizes, Weight

SCALE_RANGE = (2.0**-8, 2.0**8)
QUOTIENT_ERROR = 8 * FLOAT32.unit
"""Four float32 ulps: a reciprocal and a product, or an approximate divide."""

_NEW = Input("tokens heads head", span="head")
_CACHE = Output(
    "blocks block heads head",
    encoding=lambda sizes: FP8 if sizes["cache"] == "fp8" else None,
    span="head",
)
_SCALE = Weight("", encoding="float32")


class CacheWrite(Op):
    """cache_write(key, value, key_cache, value_cache, slots, key_scale, value_scale).

    Each token's key and value go to its slot of the caches. A slot of -1 is padding. An FP8 cache
    takes the value over its scale; another takes a copy, and the scales are not used.
    """

    name = "cache_write"
    dims = (Dim("tokens", least=0), Dim("heads"), Dim("head", most=1025))
    params: ClassVar = {
        "block": Integer(1, 4096, passed=False),
        "cache": Word(("dtype", "fp8"), default="dtype", passed=False),
    }
    tensors: ClassVar = {
        "key": _NEW,
        "value": _NEW,
        "key_cache": _CACHE,
        "value_cache": _CACHE,
        "slots": Index("tokens", below="blocks*block", distinct=True, padding=-1),
        "key_scale": _SCALE,
        "value_scale": _SCALE,
    }
    outputs = ()

    def upstream(self) -> list[Sample]:
        return [
            Sample((42, 2, 128), {"block": 16}),
            Sample((11, 3, 80), {"block": 8, "cache": "fp8"}),
        ]

    def sizes(self, sample: Sample) -> Sizes:
        sizes = super().sizes(sample)
        return {**sizes, "blocks": sizes["tokens"] // sizes["block"] + 2}

    def corners(self) -> list[Sample]:
        shapes = [((65537, 1, 16), 16), ((9, 8, 576), 64), ((33, 128, 64), 1), ((5, 1, 256), 544)]
        samples = [
            Sample(shape, {"block": block, "cache": cache})
            for shape, block in shapes
            for cache in ("dtype", "fp8")
        ]
        rounding = [
            Sample((540, 1, 128), {"block": 16, "cache": "fp8"}, values, aim)
            for values in ("ties", "large", "bits")
            for aim in ("key", "value")
        ]
        return samples + rounding

    def arrange(
        self, sample: Sample, drawn: dict[str, torch.Tensor], bits: Bits
    ) -> dict[str, torch.Tensor]:
        scales = {name: drawn[name].abs().nan_to_num(1) for name in ("key_scale", "value_scale")}
        if sample.values == "ties":  # They stay ties only under a power of two.
            scales = {name: torch.ones_like(scale) for name, scale in scales.items()}
        return {name: scale.clamp(*SCALE_RANGE) for name, scale in scales.items()}

    def model_shapes(self) -> list[Sample]:
        return [Sample((tokens, 8, 128), {"block": 16}) for tokens in (16, 4096)]

    def expect(self, problem: Problem) -> tuple[Expected, ...]:
        return _scattered(problem, "key"), _scattered(problem, "value")


def _scattered(problem: Problem, name: str) -> Expected:
    slots, before = problem.own("slots"), problem.own(f"{name}_cache")
    real = slots >= 0
    new = (
        torch.zeros_like(before).flatten(0, 1).index_copy_(0, slots[real], problem.own(name)[real])
    )
    written = torch.zeros(len(new), dtype=torch.bool).index_fill_(0, slots[real], True)
    new, written = new.view_as(before), written.view(*before.shape[:2], 1, 1)
    if problem.params["cache"] == "dtype":
        return problem.written(f"{name}_cache", written, problem.copied(new))
    quotient = new / problem.own(f"{name}_scale")
    least = quotient - problem.flushed(new).copysign(new) / problem.own(f"{name}_scale")
    fp8 = FORMATS[problem.departures.fp8_dtype]
    codes = nearest_codes(
        least * (1 - QUOTIENT_ERROR),
        quotient * (1 + QUOTIENT_ERROR),
        fp8,
        problem.departures.fp8_max,
    )
    codes = replace(codes, bound=codes.bound.masked_fill(~new.isfinite(), math.inf))
    return problem.written(f"{name}_cache", written, codes)
