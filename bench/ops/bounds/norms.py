"""The bound of an RMS norm whose input may itself be inexact."""

from __future__ import annotations

from bench.lazy import torch
from bench.numerics.formats import FLOAT32, unbounded_above
from bench.ops.bounds.sums import rms_errors
from bench.ops.checks import Expected
from bench.ops.problem import Problem


def normalised(
    problem: Problem, h: torch.Tensor, h_error: torch.Tensor, weight: torch.Tensor
) -> Expected:
    """`h * rsqrt(mean(h^2) + eps) * weight`, which may also be rounded before the weight."""
    size = h.abs()
    energy = h.square().mean(-1, keepdim=True) + problem.params["eps"]
    scale = energy.rsqrt()
    drift, scale_error = rms_errors(size, h_error, energy, problem)
    error = (h_error + (size + h_error) * scale_error) * scale
    error += problem.rounding(size * scale + error)
    slack = error * weight.abs() + (size * scale + error) * problem.flushed(weight)
    slack += problem.underflow(FLOAT32) * (scale + size + 1)
    unbounded_above(slack, energy * h.shape[-1] * (1 + drift), FLOAT32.max)
    unbounded_above(slack, torch.maximum(size, scale) * weight.abs(), FLOAT32.max)
    return problem.rounded(h * scale * weight, slack)
