"""Sums across ranks and dot products: the bounds that several ops share."""

from __future__ import annotations

import math

from bench.lazy import torch
from bench.numerics.formats import FLOAT32, unbounded_above
from bench.ops.checks import Expected
from bench.ops.problem import Problem

EXACT_IN_FLOAT32 = 2.0**22
"""Integer sums below this are exact even in matrix units, which align and truncate addends."""


def sum_over_ranks(
    terms: torch.Tensor, problem: Problem, term_errors: torch.Tensor | None = None
) -> Expected:
    """The sum of `terms` along axis 0, in any order, with a rounding after each add."""
    number, total = problem.format, terms.sum(0)
    slack = torch.zeros_like(total) if term_errors is None else term_errors.sum(0)
    if problem.flushes() and not problem.whole_numbers:
        slack += len(terms) * number.tiny
    if len(terms) == 1:
        return Expected(total, slack, number.name)
    if len(terms) == 2 and not problem.whole_numbers:
        return problem.rounded(total, slack)

    # No partial sum exceeds the sum of the positive terms, or that of the negative ones.
    reach = (terms.abs().sum(0) + total.abs()) / 2
    inexact = (slack > 0) | (reach > 2.0**number.precision) if problem.whole_numbers else None
    accumulator = FLOAT32 if problem.departures.accumulate == "float32" else number
    for _ in range(len(terms) - (2 if accumulator is number else 1)):
        slack = slack + problem.rounding(reach + slack, accumulator)
    expected = problem.rounded(total, slack)
    if inexact is not None:
        expected.bound.mul_(inexact)
    return expected


def dot_products(
    a: torch.Tensor, b: torch.Tensor, problem: Problem, additions: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """`a @ b`, and the error of accumulating it in float32 in any order."""
    left, right = a.abs(), b.abs()
    magnitude = left @ right
    # The matrix units that take 16-bit inputs truncate when they add.
    unit = FLOAT32.unit if problem.format is FLOAT32 else 2 * FLOAT32.unit
    error = magnitude * math.expm1((additions + 1) * unit) + additions * FLOAT32.underflow
    if problem.matmuls_flush():
        tiny = problem.format.tiny
        if _may_have_subnormals(left, tiny) or _may_have_subnormals(right, tiny):
            error += (left * (left < tiny)) @ right + left @ (right * (right < tiny))
        error += 2 * additions * FLOAT32.tiny + tiny
    if problem.whole_numbers:
        error *= magnitude * problem.ranks > EXACT_IN_FLOAT32
    return a @ b, unbounded_above(error, magnitude.add_(error), FLOAT32.max)


def _may_have_subnormals(sizes: torch.Tensor, tiny: float) -> bool:
    return not (sizes.is_cpu and sizes.numel() and float(sizes.amin()) >= tiny)


def rms_errors(
    size: torch.Tensor, moved: torch.Tensor, energy: torch.Tensor, problem: Problem
) -> tuple[torch.Tensor, torch.Tensor]:
    """The relative errors of `energy`, a mean of squares, and of its rsqrt, in float32.

    Each term has magnitude `size` and is off by at most `moved`.
    """
    drift = (moved * (2 * size + moved)).mean(-1, keepdim=True) + problem.underflow(FLOAT32)
    drift = drift / energy + math.expm1((size.shape[-1] + 4) * FLOAT32.unit)
    return drift, (1 - drift).clamp_min(0).rsqrt() - 1 + 8 * FLOAT32.unit
