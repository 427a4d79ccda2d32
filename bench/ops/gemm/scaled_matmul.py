from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from bench.lazy import torch
from bench.model.cases import Sample
from bench.model.departures import Departures
from bench.numerics.bits import Bits
from bench.numerics.block_scales import E4M3_ONE
from bench.numerics.formats import FP8
from bench.ops.bounds.products import Factor, scaled_products
from bench.ops.checks import Expected
from bench.ops.contract import CallContext
from bench.ops.declaration import Argument
from bench.ops.gemm.linear import (
    BIAS,
    OPTION,
    Linear,
    balanced_terms,
    bias_of,
    layer_call,
    quantised_layers,
    small_terms,
    usable_scales,
)
from bench.ops.parameters import Word
from bench.ops.problem import Problem
from bench.ops.slicing import Slicing
from bench.ops.tensors import Input, Sizes, Weight
from bench.served import Model, Step

SINGLE_SCALES = {"none": "", "a": "a_scales", "b": "b_scales", "both": "a_scales b_scales"}
MOST_EXACT_TERMS = 4095
"""So many products of at most 2 stay below 2^13, which an accumulator of 14 bits holds."""


def _codes(sizes: Sizes) -> str:
    return "int8" if sizes["int8_format"] else FP8


class ScaledMatmul(Linear):
    """scaled_matmul(a, b, a_scales, b_scales, dtype, *, bias): FP8 or INT8 a @ b.T.

    Each side has a scale for each of its rows, or with `per_tensor` one of shape (1, 1).
    """

    name = "scaled_matmul"
    params: ClassVar = {
        "int8_format": OPTION,
        "per_tensor": Word(tuple(SINGLE_SCALES), default="none", passed=False, feature=True),
        "bias": OPTION,
    }
    tensors: ClassVar = {
        "a": Input("rows depth", encoding=_codes, span="depth"),
        "b": Weight("columns depth", encoding=_codes, span="depth"),
        "a_scales": Input("rows 1", encoding="float32", span=1),
        "b_scales": Weight("columns 1", encoding="float32", span=1),
        "bias": BIAS,
    }
    weight_formats = ("fp8", "int8")
    ways = (
        {},
        {"int8_format": True, "bias": True},
        {"per_tensor": "both"},
        {"per_tensor": "b", "bias": True},
        {"int8_format": True, "per_tensor": "a"},
    )

    def arguments(self, sample: Sample) -> dict[str, Argument]:
        single = dict.fromkeys(self._single_scales(sample).split(), Argument((1, 1), span=1))
        return super().arguments(sample) | single

    def slicings_of(self, sample: Sample) -> Sequence[Slicing]:
        return [Slicing(dim, whole=self._single_scales(sample)) for dim in ("rows", "columns")]

    def _single_scales(self, sample: Sample) -> str:
        return SINGLE_SCALES[sample.params.get("per_tensor", "none")]

    def arrange(
        self, sample: Sample, drawn: dict[str, torch.Tensor], bits: Bits
    ) -> dict[str, torch.Tensor]:
        scales = {name: usable_scales(drawn[name]) for name in ("a_scales", "b_scales")}
        if not sample.whole_numbers:
            return scales
        a, b = drawn["a"], drawn["b"]
        if a.dtype == torch.int8 and sample.values == "swing":
            a.bitwise_and_(15).add_(1)[..., a.shape[-1] // 2 :].neg_()
            b.bitwise_and_(1).add_(2)
        elif a.dtype == torch.int8:
            a, b = balanced_terms(a), small_terms(b)
        elif sample.values == "exact":
            _keep_sums_narrow(a.view(torch.uint8), b.view(torch.uint8))
        return {"a": a, "b": b} | {name: small_terms(each) for name, each in scales.items()}

    def scalars(self, sample: Sample, context: CallContext) -> tuple[Any, ...]:
        return (context.dtype,)

    def model_calls(self, model: Model, step: Step) -> dict[str, Sample]:
        ways: dict[str, Sizes] = {
            "fp8": {},
            "fp8_static": {"per_tensor": "both"},
            "int8": {"int8_format": True},
        }
        return {
            f"{layer.name}.{name}": layer_call(layer, step, **way)
            for layer in quantised_layers(model, 16)
            for name, way in ways.items()
        }

    def likely_departures(
        self, declared: Departures, outputs: Sequence[torch.Tensor]
    ) -> list[dict[str, Any]]:
        return [*super().likely_departures(declared, outputs), {"fp8_accumulator_bits": 14}]

    def expect(self, problem: Problem) -> tuple[Expected, ...]:
        a, b = (Factor(problem.own(side).double(), problem.own(f"{side}_scales")) for side in "ab")
        fp8 = not problem.params["int8_format"]
        return (problem.rounded(*scaled_products(a, b, problem, bias=bias_of(problem), fp8=fp8)),)


def _keep_sums_narrow(a_bytes: torch.Tensor, b_bytes: torch.Tensor) -> None:
    """Make magnitudes 1 or 2 in `a` and 1 in `b`, and deal a long depth out to b's rows."""
    a_bytes.bitwise_and_(0b1000_1000).add_(E4M3_ONE)
    b_bytes.bitwise_and_(0b1000_0000).add_(E4M3_ONE)
    depth = b_bytes.shape[-1]
    period = -(-depth // MOST_EXACT_TERMS)
    owners = torch.arange(depth) % period
    for turn in range(period):
        b_bytes[:, turn::period].mul_(owners == turn)
