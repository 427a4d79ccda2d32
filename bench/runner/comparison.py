"""One output against its expected values and bounds, element by element."""

import math
from dataclasses import dataclass

import torch

from bench.ops import Expected


@dataclass
class Mismatch:
    got: torch.Tensor
    expected: Expected
    wrong: torch.Tensor
    excess: torch.Tensor
    """The error as a share of its bound."""
    first_row: int = 0


def _well_chosen(got: torch.Tensor, choices: torch.Tensor) -> torch.Tensor:
    index = got.long().clamp(0, choices.shape[-1] - 1)
    allowed = choices.gather(-1, index.unsqueeze(-1)).squeeze(-1)
    repeated = (got.unsqueeze(-1) == got.unsqueeze(-2)).tril(-1).any(-1)
    return allowed & (index == got) & ~repeated


def compare(
    got: torch.Tensor, expected: Expected
) -> tuple[float | None, Mismatch | None, dict[str, str]]:
    """For fp64 `got`: the worst error as a share of its bound, any mismatch, and open behaviour."""
    value, free = expected.value, expected.any_positive
    if not got.numel():
        return None, None, {}
    if expected.verbatim and torch.equal(got.view(torch.int64), value.view(torch.int64)):
        return 0.0, None, {}
    excess = (got - value).abs_().div_(expected.bound.clamp_min(1e-300))
    if expected.choices is not None:
        excess = torch.where(_well_chosen(got, expected.choices), 0.0, math.inf).double()
        excess.masked_fill_(~expected.bound.isfinite(), 0)
    worst = float(excess.max())
    if worst <= 1 and not expected.verbatim and (free is None or not free.any()):
        return worst, None, {}

    judged = expected.bound.isfinite()
    right = excess <= 1
    observed = {}
    if expected.verbatim:
        right &= (got.signbit() == value.signbit()) | (expected.bound > 0)
        right |= (got.isnan() & value.isnan()) | (got.isinf() & (got == value))
    elif (undefined := value.isnan()).any():
        kept = got[undefined].isnan()
        observed["of a NaN"] = "NaN" if kept.all() else "partly NaN" if kept.any() else "a number"
    if free is not None and free.any():
        right = torch.where(free, (got > 0) & got.isfinite(), right)
        observed["of a zero group"] = f"{float(got[free][0]):.3g}"
        excess.masked_fill_(free & right, 0)
    wrong = judged & ~right
    if wrong.any():
        return None, Mismatch(got, expected, wrong, excess), observed
    return float(excess.masked_fill_(~judged, 0).nan_to_num_(0).max()), None, observed
