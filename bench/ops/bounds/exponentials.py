"""SiLU and softmax in float32, where exp errs in proportion to its argument."""

from __future__ import annotations

import math

from bench.lazy import torch
from bench.numerics.formats import FLOAT32
from bench.ops.problem import Problem


def gated_product(
    x: torch.Tensor, gate: torch.Tensor, problem: Problem
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """`silu(gate)`, its product with `x`, and that product's error."""
    silu = gate * torch.sigmoid(gate)
    product = x * silu
    error = product.abs() * FLOAT32.unit * (16 + 4 * gate.clamp(-200, 0).abs())
    # exp gives up near the subnormals.
    error += x.abs() * (1 + gate.abs()) * 4 * FLOAT32.tiny + problem.underflow(FLOAT32)
    if problem.flushes():
        error += problem.format.tiny * (x.abs() + silu.abs())
    return silu, product, error


def softmax_range(
    scores: torch.Tensor, errors: torch.Tensor | float, terms: torch.Tensor | int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The softmax of scores that are known within `errors`, and the least and most it may be.

    A score of -inf is left out. A row that float32 cannot resolve is NaN.
    """
    peak = scores.amax(-1, keepdim=True)
    # A kernel may scale by log2(e) before it subtracts the peak, and rescale once per term.
    doubt = scores.abs().add_(peak.abs() + 4 + terms).mul_(4 * FLOAT32.unit).add_(errors)
    doubt.masked_fill_(scores == -math.inf, 0)
    shifted = scores - peak
    least, most = _exp(shifted - doubt), _exp(shifted + doubt)
    least_sum, most_sum = least.sum(-1, keepdim=True), most.sum(-1, keepdim=True)
    most_sum.masked_fill_(most_sum > 4 * least_sum, math.nan)
    exact = _exp(shifted)
    return (
        exact.div_(exact.sum(-1, keepdim=True)),
        least.div_(most_sum).sub_(4 * FLOAT32.tiny),
        most.div_(least_sum + 0 * most_sum).add_(4 * FLOAT32.tiny),
    )


def _exp(values: torch.Tensor) -> torch.Tensor:
    """In place. The floor is far below float32's range, and keeps exp off its slow path."""
    return values.clamp_min_(-300).exp_()
