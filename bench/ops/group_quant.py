from __future__ import annotations

import math

from bench.lazy import torch
from bench.model.cases import Sample, Shape
from bench.ops.contract import Argument, Expected, Op, Problem, round_up
from bench.ops.formats import FORMATS, binade

GROUP_SIZES = (128, 64, 32)
PEAK_FLOOR = 1e-10
SCALE_ERROR = 4 * 2.0**-23
"""Four float32 ulps: the floor, a reciprocal, and an approximate divide."""
QUOTIENT_ERROR = 2 * SCALE_ERROR


class GroupQuant(Op):
    """group_quant(x, group_size): FP8 codes, and one float32 scale per group."""

    name = "group_quant"
    outputs = ("q", "scales")
    needs_fp8 = True

    def upstream(self) -> list[Sample]:
        shapes = [(128, 4096), (64, 2048), (256, 8192), (32, 1024), (512, 4096)]
        return [Sample(shape, {"group_size": 128}) for shape in shapes]

    def variants(self, extent: Shape) -> list[Sample]:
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

    def arguments(self, sample: Sample) -> dict[str, Argument]:
        return {"x": Argument(sample.shape, span=int(sample.params["group_size"]))}

    def model_shapes(self) -> list[Sample]:
        shapes = [
            (16, 7168),
            (128, 4096),
            (4096, 7168),
            (16384, 8192),
            (9001, 5120),
            (20000, 2880),
            (8000, 4099),
        ]
        return [
            Sample(shape, {"group_size": 128 if shape[1] % 128 == 0 else 64}) for shape in shapes
        ]

    def expect(self, problem: Problem) -> tuple[Expected, ...]:
        return quantised(problem, problem.params["group_size"])


def quantised(problem: Problem, size: int) -> tuple[Expected, ...]:
    """The codes and scales of x, in groups of `size`."""
    x, rules = problem.own("x"), problem.departures
    width, fp8 = x.shape[-1], FORMATS[rules.fp8_dtype]
    groups = torch.nn.functional.pad(x, (0, -width % size))
    groups = groups.unflatten(-1, (groups.shape[-1] // size, size))
    peak = groups.abs().amax(-1)
    scale = (peak / rules.fp8_max).clamp_min(rules.scale_floor or PEAK_FLOOR / rules.fp8_max)
    scale_bound, open_codes = scale * SCALE_ERROR, ~peak.isfinite()
    if rules.scale_format == "ue8m0":
        # A float32 log2 cannot tell on which side of a power of two a near miss falls.
        doubt = SCALE_ERROR * (1 + scale.log2().abs())
        low, high = 2 * binade(scale * (1 - doubt)), 2 * binade(scale * (1 + doubt))
        scale, scale_bound = (low + high) / 2, (high - low) / 2
        open_codes |= low != high
    if rules.flush_subnormals:
        unsure = ((groups != 0) & (groups.abs() < problem.format.tiny)).any(-1)
        scale_bound.masked_fill_(peak < problem.format.tiny, math.inf)
        open_codes |= unsure

    quotient = (groups / scale.unsqueeze(-1)).clamp_(-rules.fp8_max, rules.fp8_max)
    below = fp8.nearest(quotient * (1 - QUOTIENT_ERROR))
    above = fp8.nearest(quotient * (1 + QUOTIENT_ERROR))
    half_gap = (above - below).div_(2)
    code = below.add_(half_gap).flatten(-2)[..., :width]
    code_bound = half_gap.abs_().masked_fill_(open_codes.unsqueeze(-1), math.inf)
    strides = _scale_strides(scale.shape, rules.scale_layout)
    return (
        Expected(code, code_bound.flatten(-2)[..., :width], fp8.name),
        Expected(scale, scale_bound, "float32", any_positive=peak == 0, strides=strides),
    )


def _scale_strides(shape: Shape, layout: str) -> Shape | None:
    if layout == "any" or len(shape) != 2:
        return None
    return (1, round_up(shape[0], 4 if layout == "tma-aligned" else 1))
