"""Value patterns. A group is `span` neighbours along the last axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from bench.lazy import torch
from bench.model.cases import WHOLE_NUMBER_PATTERNS, Shape
from bench.numerics.bits import Bits, powers_of_two
from bench.numerics.bitwise import as_integers
from bench.numerics.edges import edges
from bench.numerics.formats import FP8, Format

UNIFORM_PATTERNS = ("normal", "exact", "blank", "subnormal")
"""An element's place makes no difference to how it is drawn."""
JOINT_PATTERNS = ("faint", "loud")
"""Unless they are aimed, every `Input` gets them: one plain addend would drown the effect."""
PEAKS = {"spike": 1, "comb": 24}
"""In each row. One square in 24 moves a norm by 2%, which is outside any dtype's bound."""


@dataclass
class Draw:
    """One rank's tensor, about to be filled."""

    key: str
    shape: Shape
    span: int
    format: Format
    rank: int
    ranks: int

    @cached_property
    def own(self) -> Bits:
        return Bits(f"{self.key}/{self.rank}")

    @cached_property
    def shared(self) -> Bits:
        """The same on every rank."""
        return Bits(self.key)

    @property
    def group_shape(self) -> Shape:
        return (*self.shape[:-1], -(-self.shape[-1] // self.span))

    def spread(self, per_group: torch.Tensor) -> torch.Tensor:
        return per_group.repeat_interleave(self.span, -1)[..., : self.shape[-1]]

    def in_turn(self, count: int) -> torch.Tensor:
        """0, 1, ..., count - 1, 0, ... from one group to the next."""
        return self.spread(torch.arange(math.prod(self.group_shape)).view(self.group_shape) % count)

    def lanes(self) -> torch.Tensor:
        return (torch.arange(self.shape[-1]) % self.span).expand(self.shape)

    def magnitudes(self, bits: Bits, low: int, high: int) -> torch.Tensor:
        return self.spread(powers_of_two(bits.integers(self.group_shape, low, high)))

    def normal(self) -> torch.Tensor:
        return self.own.normal(self.shape)


Pattern = Callable[[Draw], "torch.Tensor"]
PATTERNS: dict[str, Pattern] = {"normal": Draw.normal}


def _pattern(function: Pattern) -> Pattern:
    PATTERNS[function.__name__] = function
    return function


def fill(pattern: str, draw: Draw, aimed: bool) -> torch.Tensor:
    """The pattern for the argument it is aimed at, and something plain for the others."""
    if aimed:
        values = PATTERNS[pattern](draw)
    elif pattern in WHOLE_NUMBER_PATTERNS:
        values = draw.own.integers(draw.shape, 1 if pattern == "swing" else -3, 3)
    else:
        values = draw.normal()
    if draw.format.name == FP8:  # It has no infinity, and casts differ in what they make of one.
        values = values.float().clamp(-draw.format.max, draw.format.max)
    return values.float().to(draw.format.dtype)


def _whole_limit(draw: Draw) -> int:
    """Sums across ranks stay exact in the dtype, and sums along a group in float32."""
    return max(2, min(1 << draw.format.precision, (1 << 20) // draw.span) // draw.ranks)


@_pattern
def exact(draw: Draw) -> torch.Tensor:
    """Whole numbers that sum exactly in any order, so one wrong bit is proof."""
    limit = min(_whole_limit(draw), (1 << 13) // math.isqrt(draw.span) // draw.ranks + 1)
    return draw.own.integers(draw.shape, -limit, limit)


@_pattern
def swing(draw: Draw) -> torch.Tensor:
    """Whole numbers whose running sum climbs far, then returns: a narrow accumulator shows."""
    heights = draw.own.integers(draw.shape, 1, min(_whole_limit(draw), 61))
    return torch.where(draw.lanes() < draw.span // 2, heights, -heights)


@_pattern
def scales(draw: Draw) -> torch.Tensor:
    """Another magnitude in each group and on each rank."""
    return draw.normal() * draw.magnitudes(draw.own, -8, 8)


@_pattern
def blank(draw: Draw) -> torch.Tensor:
    return torch.zeros(draw.shape)


@_pattern
def zeros(draw: Draw) -> torch.Tensor:
    """Groups of 0, of -0 and of mostly zeros, among ordinary groups and rows of 0."""
    values, turn = draw.normal(), draw.in_turn(5)
    values = torch.where((turn == 2) & (values.abs() < 1.5), values * 0, values)
    values = values.masked_fill(turn == 0, 0.0).masked_fill(turn == 1, -0.0)
    if values.ndim > 1:
        values[..., 3::7, :] = 0
    return values


@_pattern
def subnormal(draw: Draw) -> torch.Tensor:
    largest = (1 << draw.format.precision - 1) - 1
    steps = draw.own.integers(draw.shape, 0, largest) >> draw.shared.integers(draw.shape, 0, 6)
    return steps.double() * (2 * draw.format.underflow) * draw.own.signs(draw.shape)


@_pattern
def tiny(draw: Draw) -> torch.Tensor:
    low = draw.format.min_exponent
    return draw.normal() * draw.magnitudes(draw.shared, low - 2, low // 2)


@_pattern
def small(draw: Draw) -> torch.Tensor:
    """Around the sizes of scale floors and epsilons."""
    return draw.normal() * draw.magnitudes(draw.shared, max(draw.format.min_exponent - 6, -40), -5)


@_pattern
def large(draw: Draw) -> torch.Tensor:
    """Squares overflow float16, and mostly still fit float32."""
    return draw.normal() * draw.magnitudes(draw.shared, 6, min(_top(draw) - 2, 56))


@_pattern
def limit(draw: Draw) -> torch.Tensor:
    """Up to the largest finite number, while most sums across ranks stay finite."""
    fractions = draw.own.integers(draw.shape, -4096, 4096).double() / 4096
    values = fractions * (draw.format.max / draw.ranks) * draw.magnitudes(draw.shared, -1, 0)
    on_top = (draw.in_turn(3) == 0) & (draw.lanes() == 0)
    top = draw.shared.signs(draw.shape).double() * (draw.format.max if draw.rank == 0 else 0)
    return torch.where(on_top, top, values)


def _top(draw: Draw) -> int:
    return math.frexp(draw.format.max)[1] - 1


@_pattern
def outlier(draw: Draw) -> torch.Tensor:
    """One element dominates each group: the last, the first, then every other lane in turn."""
    count, span = math.prod(draw.group_shape), draw.span
    index = torch.arange(count)
    lane = (index - 1) % span
    if count < span:
        lane = torch.where(index < 2, lane, draw.own.integers((count,), 0, span - 1))
    values = draw.normal()
    peak = (values.abs() + 2) * 200 * draw.own.signs(draw.shape)
    return torch.where(draw.lanes() == draw.spread(lane.view(draw.group_shape)), peak, values)


@_pattern
def positive(draw: Draw) -> torch.Tensor:
    return (draw.normal() / 8 + 1) * draw.magnitudes(draw.shared, -4, 7)


@_pattern
def negative(draw: Draw) -> torch.Tensor:
    return -positive(draw)


@_pattern
def constant(draw: Draw) -> torch.Tensor:
    """Rounding errors all point the same way."""
    return draw.spread(draw.own.normal(draw.group_shape))


@_pattern
def cancel(draw: Draw) -> torch.Tensor:
    """Two ranks hold large opposite values, so the order of the adds changes the bits."""
    first = draw.shared.integers(draw.shape, 0, draw.ranks - 1)
    sign = (first == draw.rank).int() - ((first + 1) % draw.ranks == draw.rank).int()
    return draw.shared.normal(draw.shape) * 256 * sign + draw.normal()


def _pin_peaks(draw: Draw, values: torch.Tensor, peaks: torch.Tensor) -> torch.Tensor:
    return torch.where(draw.lanes() == 0, peaks, values.clamp(-peaks, peaks))


@_pattern
def ties(draw: Draw) -> torch.Tensor:
    """On and just beside the midpoints of FP8 codes, under a peak that makes the scale 2^n."""
    own, shape = draw.own, draw.shape
    exponents = own.integers(shape, -11, 4)
    odd = own.integers(shape, 8, 15) * 2 + 1 - 16 * (exponents == -11)
    midpoints = odd * powers_of_two(exponents.clamp_min(-10))
    nearness = own.integers(shape, 7, min(max(draw.format.precision - 1, 7), 18))
    nudged = midpoints * (1 + own.integers(shape, -1, 1) * powers_of_two(-nearness))
    peaks = torch.where(draw.in_turn(3) == 2, 240.0, 448.0).double()
    return _pin_peaks(draw, nudged * own.signs(shape), peaks) * draw.magnitudes(draw.shared, -2, 2)


def _sixteen_bits(draw: Draw, index: torch.Tensor) -> torch.Tensor:
    codes = (index + 129 * draw.rank) % 65536 - 32768
    if draw.format.name == "float32":
        low_half = draw.own.integers(draw.shape, -65535, 65535).clamp_min(0)
        return (codes * 65536 + low_half).int().view(torch.float32)
    if draw.format.name == FP8:
        return codes.to(torch.int8).view(draw.format.dtype).float()
    return codes.short().view(draw.format.dtype).float()


@_pattern
def bits(draw: Draw) -> torch.Tensor:
    """Every 16-bit pattern in order; for float32, as the upper half."""
    return _sixteen_bits(draw, torch.arange(math.prod(draw.shape)).view(draw.shape))


@_pattern
def sweep(draw: Draw) -> torch.Tensor:
    """Every 16-bit pattern that FP8 can reach, under a peak that makes the scale 1."""
    index = (draw.lanes() != 0).flatten().cumsum(0).view(draw.shape)
    return _pin_peaks(draw, _sixteen_bits(draw, index).nan_to_num(0), torch.tensor(448.0))


@_pattern
def nonfinite(draw: Draw) -> torch.Tensor:
    """A NaN or an infinity in a few groups, which must not reach the rest."""
    values, turn = draw.normal(), draw.in_turn(23)
    chosen = draw.lanes() == draw.spread(draw.own.integers(draw.group_shape, 0, draw.span - 1))
    for position, special in ((1, math.nan), (8, math.inf), (14, -math.inf)):
        values = values.masked_fill(chosen & (turn == position), special)
    return values


def _peak(draw: Draw) -> float:
    """Its square outweighs a whole row of ordinary values, such as a residual."""
    return 2.0 ** min(draw.shape[-1].bit_length() // 2 + 2, _top(draw))


def quiet(draw: Draw, shape: Shape) -> torch.Tensor:
    """Values of which a whole row adds up to a fraction of one peak."""
    return draw.own.normal(shape) * (_peak(draw) / (8 << draw.shape[-1].bit_length()))


def with_peaks(values: torch.Tensor, draw: Draw, most: int) -> torch.Tensor:
    """In place. Row after row takes the next of the edges, so enough rows visit every position."""
    *rows, width = draw.shape
    shape = (*rows, max(min(most, width // 4), 1))
    if values.numel():
        count = math.prod(shape)
        # The two ends lead, and would leave a decode step's few rows nothing else to try.
        skipped = 2 if count < 4 and draw.own.integers((), 0, 3) else 0
        places = edges(width, skipped + count, draw.own, draw.span)[skipped:].view(shape)
        signs = draw.own.signs(shape) if most > 1 else torch.ones(shape)
        peaks = (signs * _peak(draw)).to(values.dtype).to(values.device)
        as_integers(values).scatter_(-1, places.to(values.device), as_integers(peaks))
    return values


@_pattern
def spike(draw: Draw) -> torch.Tensor:
    """One term decides each row's sum, norm or maximum."""
    return with_peaks(quiet(draw, draw.shape), draw, PEAKS["spike"])


@_pattern
def comb(draw: Draw) -> torch.Tensor:
    """A few equal terms decide each row's sum, so that even a single row tries many edges."""
    return with_peaks(quiet(draw, draw.shape), draw, PEAKS["comb"])


def _scaled_by_row(draw: Draw, exponents: tuple[int, ...]) -> torch.Tensor:
    turns = torch.arange(math.prod(draw.shape[:-1])).view(*draw.shape[:-1], 1) % len(exponents)
    chosen = torch.tensor(exponents).clamp_min(draw.format.min_exponent + 2)[turns]
    return draw.normal() * powers_of_two(chosen).float()


@_pattern
def faint(draw: Draw) -> torch.Tensor:
    """So small that an epsilon, a floor or a bias decides the answer."""
    return _scaled_by_row(draw, (-12, -9, -24, -6, -15))


@_pattern
def loud(draw: Draw) -> torch.Tensor:
    """So large that a scale under an exponential, a cap or a clamp decides the answer."""
    return _scaled_by_row(draw, (3, 1, 4, 2))
