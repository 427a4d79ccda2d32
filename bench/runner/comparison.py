"""One output against its expected values and bounds, element by element."""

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

    @property
    def nonfinite(self) -> bool:
        finite = self.got.isfinite()
        if self.expected.choices is None:
            finite &= self.expected.value.isfinite()
        return bool((self.wrong & ~finite).any())

    @property
    def error(self) -> float | None:
        """As `Violation.error` defines it."""
        if self.expected.choices is not None:
            return 1.0
        value = self.expected.value
        errors = (self.got - value).abs_()
        if not (counted := self.wrong & errors.isfinite()).any():
            return None
        peaks = (
            value.abs().masked_fill_(~(value + self.expected.bound).isfinite(), 0).amax(-1, True)
        )
        return float(errors.div_(peaks.masked_fill_(peaks == 0, 1))[counted].max())


def _well_chosen(got: torch.Tensor, choices: torch.Tensor, judged: torch.Tensor) -> torch.Tensor:
    """Where the choice is left open, an index must still be in range, and once in its row."""
    index = got.long().clamp(0, choices.shape[-1] - 1)
    allowed = choices.gather(-1, index.unsqueeze(-1)).squeeze(-1) | ~judged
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
    if expected.choices is not None:
        wrong = ~_well_chosen(got, expected.choices, expected.bound.isfinite())
        if wrong.any():
            return None, Mismatch(got, expected, wrong, wrong.double()), {}
        return 0.0, None, {}
    excess = (got - value).abs_().div_(expected.bound.clamp_min(1e-300))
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
