"""Measures and words a mismatch: the worst element, and the pattern that the errors form."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import torch

from bench.inputs.allocations import DIRT
from bench.numerics.bitwise import as_integers
from bench.ops import Expected

_RATIOS = {
    -1.0: "the expected value negated",
    0.5: "exactly half the expected value",
    2.0: "exactly twice the expected value",
}


@dataclass(frozen=True)
class Mismatch:
    got: torch.Tensor
    expected: Expected
    wrong: torch.Tensor
    excess: torch.Tensor
    """The error as a share of its bound."""
    origin: Mapping[int, int] = field(default_factory=dict)
    """Where these elements start in the whole output, by axes counted from the end."""
    jointly: str = ""

    @property
    def nonfinite(self) -> bool:
        finite = self.got.isfinite()
        if self.expected.measures_error:
            finite &= self.expected.value.isfinite()
        return bool((self.wrong & ~finite).any())

    @property
    def error(self) -> float | None:
        """As `Violation.error` defines it."""
        if not self.expected.measures_error:
            return 1.0
        value = self.expected.value
        errors = (self.got - value).abs_()
        if not (counted := self.wrong & errors.isfinite()).any():
            return None
        sizes = value.abs().masked_fill_(~(value + self.expected.bound).isfinite(), 0)
        peaks = sizes.amax(-1, keepdim=True)
        return float(errors.div_(peaks.masked_fill_(peaks == 0, 1))[counted].max())


def looks_unwritten(output: torch.Tensor, mismatch: Mismatch) -> bool:
    """Whether each wrong element has the bits with which fresh memory is filled."""
    if not output.is_floating_point() and output.itemsize == 1:  # Any byte is an ordinary value.
        return False
    found = as_integers(output.cpu())[mismatch.wrong.cpu()].view(torch.uint8).unique().tolist()
    if len(found) > 1 or found[0] not in DIRT:
        return False
    if output.itemsize == 1 and found[0] != 0xFF:  # An ordinary code.
        return len(mismatch.got[mismatch.wrong]) >= 8
    # A cast to bfloat16 or FP8 sets every bit of a NaN, so 0/0 looks the same there.
    narrow = output.dtype == torch.bfloat16 or output.itemsize == 1
    return not (narrow and found[0] == 0xFF) or bool(mismatch.expected.value[mismatch.wrong].any())


def describe(
    name: str,
    mismatch: Mismatch,
    lookalikes: Mapping[str, torch.Tensor],
    unwritten: bool = False,
    part: str = "",
    everywhere: torch.Tensor | None = None,
) -> str:
    """`everywhere` marks the wrong elements of the whole output, if the mismatch is of a slice."""
    if mismatch.jointly:
        return f"{name}: {mismatch.jointly}"
    got, expected, wrong = mismatch.got, mismatch.expected, mismatch.wrong
    badness = mismatch.excess.nan_to_num(nan=math.inf).masked_fill(~wrong, -1)
    at = position(int(badness.argmax()), got.shape)
    index = [i + mismatch.origin.get(axis, 0) for axis, i in enumerate(at, -got.ndim)]
    wrong = wrong if everywhere is None else everywhere
    count = f"{int(wrong.count_nonzero())} of {wrong.numel()} elements are off {part}".strip()
    worst = f"worst at index {index}: actual {float(got[at]):.9g}, expected {expected.wanted(at)}"
    patterns = [] if part or not got.ndim else list(_positions(wrong))
    if unwritten:
        patterns.append("all of them with the bits that unwritten memory has here")
    elif expected.measures_error:
        patterns += _values(mismatch, lookalikes)
    return "; ".join([f"{name}: {count}", worst, *patterns])


def position(number: int, shape: Sequence[int]) -> tuple[int, ...]:
    """Not torch.unravel_index, whose first call spends 0.3 s on importing sympy."""
    return tuple(number // math.prod(shape[n + 1 :]) % shape[n] for n in range(len(shape)))


def _positions(wrong: torch.Tensor) -> Iterator[str]:
    table = wrong.reshape(-1, wrong.shape[-1])
    for noun, hit in (("column", table.any(0)), ("row", table.any(1))):
        indices, size = hit.nonzero().flatten(), len(hit)
        first, last, count = int(indices[0]), int(indices[-1]), len(indices)
        plural = f"{count} {noun}s" if count > 1 else noun
        gaps = indices.diff().unique()
        if count == size:
            continue
        if last - first + 1 > count:
            if count > 3 and len(gaps) == 1:
                yield f"only one {noun} in {int(gaps[0])}, from {noun} {first}"
        elif last == size - 1:
            yield f"only the last {plural}"
        elif first == 0:
            yield f"only the first {plural}"
        else:
            yield f"only {noun}s {first} to {last}" if count > 1 else f"only {noun} {first}"


def _values(mismatch: Mismatch, lookalikes: Mapping[str, torch.Tensor]) -> Iterator[str]:
    wrong, expected = mismatch.wrong, mismatch.expected
    got, value, bound = mismatch.got[wrong], expected.value[wrong], expected.bound[wrong]
    for label, other in lookalikes.items():
        if other.shape == wrong.shape and got.any() and torch.equal(other[wrong], got):
            yield f"equals {label}"
            return
    if got.isnan().all() and not value.any():
        yield "all of them NaN where zero is right, as after 0/0"
    elif not got.isfinite().any():
        yield "all of them NaN" if got.isnan().all() else "all of them NaN or infinite"
    elif not got.any():
        yield "all of them zero"
    elif len(got) >= 4:
        ratio = float((got / value).nanmedian())
        named = next((r for r in _RATIOS if abs(ratio - r) < 0.01 * abs(r)), ratio)
        if ((got - named * value).abs() <= 2 * max(abs(named), 1) * bound).all():
            yield _RATIOS.get(named, f"{ratio:.7g} times the expected value")
        elif ((got.sort().values - value.sort().values).abs() <= bound.max()).all() and (
            (got - value).abs().median() > 8 * bound.max()
        ):
            yield "the right values in another order"
        elif (got.abs() < value.abs()).all() and len(got) >= 16:
            yield "all of them too close to zero, as after truncation"
