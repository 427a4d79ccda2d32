from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from bench.lazy import torch
from bench.model.cases import Sample, Shape
from bench.model.departures import Departures
from bench.numerics.formats import FORMATS, Format, binade
from bench.ops.checks import Comparison, Expected, Position
from bench.ops.contract import Op, round_up
from bench.ops.parameters import Integer
from bench.ops.problem import Problem
from bench.ops.tensors import ROWS, Dim, Input
from bench.served import Model, Step

GROUP_SIZES = (128, 64, 32)
PEAK_FLOOR = 1e-10
HIGHEST_FLOOR = 1e-4
"""A least scale above this is not taken for a floor."""
SCALE_ERROR = 4 * 2.0**-23
"""Four float32 ulps: the floor, a reciprocal, and an approximate divide."""
QUOTIENT_ERROR = 2 * SCALE_ERROR


class Quantiser(Op):
    """What the ops share that return FP8 codes and their scales."""

    dims = (ROWS, Dim("width"))
    outputs = ("q", "scales")
    intermediates = ("scales", "quotients")
    needs_fp8 = True

    def likely_departures(
        self, declared: Departures, outputs: Sequence[torch.Tensor]
    ) -> list[dict[str, Any]]:
        scales = outputs[1]
        smallest = float(scales.double().min()) if scales.numel() and not scales.is_meta else 0.0
        return [
            *super().likely_departures(declared, outputs),
            *({"fp8_max": largest} for largest in (224.0, 240.0, 448.0)),
            *({"scale_format": name} for name in ("ue8m0", "float32")),
            *({"scale_layout": name} for name in ("any", "column-major", "tma-aligned")),
            *({"fp8_dtype": "float8_e4m3fnuz", "fp8_max": largest} for largest in (224.0, 240.0)),
            {"fp8_dtype": "float8_e4m3fn", "fp8_max": 448.0},
            *([{"scale_floor": float(f"{smallest:.8g}")}] if 0 < smallest < HIGHEST_FLOOR else []),
        ]


class GroupQuant(Quantiser):
    """group_quant(x, group_size): FP8 codes, and one float32 scale per group."""

    name = "group_quant"
    leads_smoke = True  # Libraries make it a custom op, so it exercises the compiler most.
    model_budget = 2
    weight_formats = ("fp8_block",)
    params: ClassVar = {"group_size": Integer(1, 1 << 16)}
    tensors: ClassVar = {"x": Input("rows width", span="group_size")}

    def upstream(self) -> list[Sample]:
        shapes = [(128, 4096), (64, 2048), (256, 8192), (32, 1024), (512, 4096)]
        return [Sample(shape, {"group_size": 128}) for shape in shapes]

    def rotation(self, extent: Shape) -> list[Sample]:
        samples = [Sample(extent, {"group_size": size}) for size in GROUP_SIZES]
        whole = [s.resized(-1, round_up(extent[-1], int(s.params["group_size"]))) for s in samples]
        return whole + [sample for sample in samples if sample not in whole]

    def corners(self) -> list[Sample]:
        # Kernels take several groups per block, and go wrong on the block that is left over.
        counts = (1, 2, 3, 5, 6, 7, 9, 15, 17, 31, 33, 65)
        return [
            Sample((rows, count * size), {"group_size": size}, values="scales")
            for size in GROUP_SIZES
            for count in counts
            for rows in (1, 3)
        ]

    def model_calls(self, model: Model, step: Step) -> dict[str, Sample]:
        return {
            name: Sample(shape, {"group_size": size})
            for name, shape in quantised_inputs(model, step).items()
            if (size := next((size for size in GROUP_SIZES if not shape[-1] % size), 0))
        }

    def expect(self, problem: Problem) -> tuple[Expected, ...]:
        return quantised(problem, problem.params["group_size"])


def quantised_inputs(model: Model, step: Step) -> dict[str, Shape]:
    """The activations that go into a matmul with quantised weights."""
    shapes: dict[str, Shape] = {
        layer.name: (step.tokens, layer.depth) for layer in model.projections if layer.quantised
    }
    return shapes | {each.name: (step.tokens * each.top_k, each.width) for each in model.experts}


def quantised(problem: Problem, size: int) -> tuple[Expected, ...]:
    """The codes and scales of x, in groups of `size`."""
    x, rules = problem.own("x"), problem.departures
    width, fp8 = x.shape[-1], FORMATS[rules.fp8_dtype]
    size = min(size, width)  # Or the padding could dwarf the input.
    groups = torch.nn.functional.pad(x, (0, -width % size))
    groups = groups.unflatten(-1, (groups.shape[-1] // size, size))
    peak = groups.abs().amax(-1)
    floor = rules.scale_floor or PEAK_FLOOR / rules.fp8_max
    scale = (peak / rules.fp8_max).clamp_min(floor)
    rounding = problem.rounding_of("scales", scale * (1 + SCALE_ERROR))
    scale_bound, open_codes = scale * SCALE_ERROR + rounding, ~peak.isfinite()
    drift = rounding / scale
    if rules.scale_format == "ue8m0":
        # A float32 log2 cannot tell on which side of a power of two a near miss falls.
        doubt = SCALE_ERROR * (1 + scale.log2().abs()) + drift
        low, high = 2 * binade(scale * (1 - doubt)), 2 * binade(scale * (1 + doubt))
        scale, scale_bound, drift = (low + high) / 2, (high - low) / 2, torch.zeros_like(scale)
        open_codes |= low != high
    open_codes |= drift >= 1  # The scale may have been rounded to zero.
    zero_group = peak < problem.format.tiny if problem.flushes() else peak == 0
    open_codes |= zero_group & (peak / rules.fp8_max > floor)

    quotient = groups / scale.unsqueeze(-1)
    least = quotient * ((1 - QUOTIENT_ERROR) / (1 + drift)).unsqueeze(-1)
    most = quotient.mul_(((1 + QUOTIENT_ERROR) / (1 - drift)).unsqueeze(-1))
    if "quotients" in rules.rounds:
        error = problem.rounding(most).copysign_(most)
        least, most = least - error, most + error
    if problem.flushes():
        least.masked_fill_(groups.abs() < problem.format.tiny, 0)
    codes = nearest_codes(least, most, fp8, rules.fp8_max)
    code_bound = codes.bound.masked_fill_(open_codes.unsqueeze(-1), math.inf)
    strides = partial(_scale_strides, layout=rules.scale_layout)
    return (
        Expected(
            codes.value.flatten(-2)[..., :width], code_bound.flatten(-2)[..., :width], fp8.name
        ),
        Scales(scale, scale_bound, "float32", strides, zero_group=zero_group),
    )


def nearest_codes(least: torch.Tensor, most: torch.Tensor, fp8: Format, largest: float) -> Expected:
    """The codes that a quotient between these two may be rounded to. It saturates."""
    below, above = (fp8.nearest(end.clamp_(-largest, largest)) for end in (least, most))
    half_gap = (above - below).div_(2)
    return Expected(below.add_(half_gap), half_gap.abs_(), fp8.name)


@dataclass(frozen=True, kw_only=True)
class Scales(Expected):
    """A group of zeros may have any positive finite scale."""

    zero_group: torch.Tensor

    def compare(self, got: torch.Tensor) -> Comparison:
        if not self.zero_group.any():
            return super().compare(got)
        usable = (got > 0) & got.isfinite()
        stand_in = torch.where(usable, self.value, math.nan)
        found = super().compare(torch.where(self.zero_group, stand_in, got))
        seen = {"of a zero group": f"{float(got[self.zero_group][0]):.3g}"}
        return replace(found, observed=found.observed | seen)

    def wanted(self, at: Position) -> str:
        return "any positive finite number" if self.zero_group[at] else super().wanted(at)


def _scale_strides(shape: Shape, layout: str) -> Shape | None:
    if layout == "any" or len(shape) != 2:
        return None
    return (1, round_up(shape[0], 4 if layout == "tma-aligned" else 1))
