from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, ClassVar

from bench.lazy import torch
from bench.model.cases import Sample, Shape
from bench.numerics.bits import Bits
from bench.numerics.formats import FLOAT32
from bench.ops.bounds.exponentials import gated_product
from bench.ops.checks import Expected
from bench.ops.parameters import Flag
from bench.ops.problem import Problem
from bench.ops.slicing import Slicing
from bench.ops.ssm import scans
from bench.ops.ssm.batches import Batch
from bench.ops.ssm.recurrence import Recurrence
from bench.ops.ssm.scans import SCAN_PARAMS, STATE_TENSORS, Precision, Scan
from bench.ops.tensors import Input, Weight
from bench.served import Model, Step

ROUNDINGS = 2
"""Of the operands on the way from one input to one output: a scaled input, and a state."""
EXACT_STEP = 32
"""A step size that softplus leaves as it is."""

_FOR_EACH_HEAD = Weight("heads", encoding="float32")


class SsmScan(Scan):
    """ssm_scan(x, dt, b, c, a, d, dt_bias, states, offsets, slots, resumes): Mamba2's scan.

    With step = softplus(dt + dt_bias), each token makes state = exp(step * a) * state +
    step * outer(x, b), and gives state @ c + d * x. No `a` is positive. A `gate`
    multiplies the output by its SiLU.
    """

    name = "ssm_scan"
    params: ClassVar = {**SCAN_PARAMS, "gated": Flag(default=False, passed=False, feature=True)}
    tensors: ClassVar = {
        "x": Input("tokens heads head", span="head"),
        "dt": Input("tokens heads"),
        "b": Input("tokens groups depth", span="depth"),
        "c": Input("tokens groups depth", span="depth"),
        "a": _FOR_EACH_HEAD,
        "d": _FOR_EACH_HEAD,
        "dt_bias": _FOR_EACH_HEAD,
        **STATE_TENSORS,
        "gate": Input("tokens heads head", span="head", when="gated"),
    }
    slicings = (Slicing("heads", whole="b c"),)

    def own_params(self, depth: int) -> dict[str, Any]:
        return {}

    def rotation(self, extent: Shape) -> list[Sample]:
        usual = super().rotation(extent)
        return [*usual, *(replace(s, params={**s.params, "gated": True}) for s in usual[::4])]

    def model_calls(self, model: Model, step: Step) -> dict[str, Sample]:
        if (layer := model.mamba) is None:
            return {}
        views = {name: layer.views[name] for name in ("x", "dt", "b", "c")}
        group = layer.heads // layer.groups
        return self.engine_calls(step, (layer.heads, layer.head), layer.state, group, views)

    def arrange(
        self, sample: Sample, drawn: dict[str, torch.Tensor], bits: Bits
    ) -> dict[str, torch.Tensor]:
        arranged = super().arrange(sample, drawn, bits)
        a, b = drawn["a"], drawn["b"]
        if not sample.whole_numbers:
            return arranged | {"a": -a.abs() * scans.rates(a.shape[1])}
        # Nothing decays, and each token adds small whole numbers to one column of the state.
        lanes = bits.integers((*b.shape[:-1], 1), 0, b.shape[-1] - 1)
        drawn["states"].clamp_(-3, 3)
        return arranged | {
            "x": drawn["x"].fmod_(4).div_(EXACT_STEP),
            "dt": drawn["dt"].fill_(EXACT_STEP),
            "b": b.zero_().scatter_(-1, lanes, 1),
            "c": drawn["c"].fmod_(4),
            "a": a.zero_(),
            "dt_bias": drawn["dt_bias"].zero_(),
        }

    def expect(self, problem: Problem) -> tuple[Expected, ...]:
        batch = Batch.of(problem)
        x, dt = (problem.own(name)[batch.source] for name in ("x", "dt"))
        b, c = (scans.for_each_head(problem, name, batch) for name in ("b", "c"))
        a, d, initial = problem.own("a"), problem.own("d")[:, None], batch.initial_states(problem)
        step = torch.logaddexp(dt + problem.own("dt_bias"), dt.new_zeros(()))
        recurrence = Recurrence(batch, step * a)
        read, states = recurrence.run(step[..., None] * x, b, c, initial)
        output = read + d * x

        # The same scan of the terms' sizes, as they are and as large as errors may make them.
        x, b, c, d, initial = (each.abs() for each in (x, b, c, d, initial))
        sizes = recurrence.run(step[..., None] * x, b, c, initial)
        precision = Precision.of(problem, batch, step * a)
        doubt = 8 * FLOAT32.unit * (1 + step)  # log(1 + exp(z)) loses a small step.
        slowest = (step - doubt) * a + precision.drift[batch.sequence]
        most = Recurrence(batch, slowest).run((step + doubt)[..., None] * x, b, c, initial)
        rounds = torch.ones_like(precision.relative)
        if problem.whole_numbers and not problem.truncates():
            rounds *= sizes[1].amax((-2, -1)) > 2**problem.format.precision
        growth = (1 + precision.relative) * (1 + precision.rounding * rounds) ** ROUNDINGS

        def peak(each: torch.Tensor) -> torch.Tensor:
            return batch.peak(each).clamp_min_(1)

        operands = peak(x.amax(-1)) * peak(step) * peak(b.amax(-1)) * peak(c.sum(-1))
        held = initial.amax((-2, -1)) + most[1].amax((-2, -1)) + batch.peak(most[0].amax(-1))
        # A kernel may read a state before it applies the decay.
        undecayed = initial.amax((-2, -1)) * peak(c.sum(-1))
        floor = precision.floor(batch.lengths[:, None] + 2, operands + held + d.T)
        floor.masked_fill_(undecayed >= FLOAT32.max, math.inf)
        growth, floor = growth[..., None], floor[..., None]
        slack = most[0] * growth[batch.sequence] - sizes[0] + floor[batch.sequence]
        slack += 4 * FLOAT32.unit * d * x
        if "gate" in problem.inputs:
            gate = problem.own("gate")[batch.source]
            error = gated_product(output.abs() + slack, gate, problem)[2]
            silu, output, _ = gated_product(output, gate, problem)
            slack = slack * silu.abs() + error
        state_slack = most[1].mul_(growth[..., None]).sub_(sizes[1]).add_(floor[..., None])
        return scans.results(problem, batch, (output, slack), (states, state_slack))
