"""Tells a slowdown from a device's own noise."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from bench.results import Result

FLOOR = 0.10
"""A smaller change is never reported."""
SIGMAS = 4
FEWEST_OF_A_KERNEL = 3
FEWEST_IN_ALL = 6
"""Fewer timed cases than these say nothing about the scatter."""

Pair = tuple[Result, Result]
"""One timed case, before and after."""


def _log_ratio(pair: Pair) -> float:
    return math.log(pair[1].speed["us"] / pair[0].speed["us"])


def _scatter(pairs: Sequence[Pair]) -> float:
    """The device's night-to-night standard deviation, as a log ratio.

    It is taken within each kernel, so that a whole kernel's slowdown does not pass for noise,
    and from the median, so that one case's does not.
    """
    kernels = defaultdict(list)
    for pair in pairs:
        kernels[pair[1].op, pair[1].provider, pair[1].mode].append(_log_ratio(pair))
    residuals: list[float] = []
    for ratios in kernels.values():
        if len(ratios) >= FEWEST_OF_A_KERNEL:
            middle = statistics.median(ratios)
            residuals += [abs(ratio - middle) for ratio in ratios]
    return 1.4826 * statistics.median(residuals) if len(residuals) >= FEWEST_IN_ALL else 0.0


def slowdowns(pairs: Sequence[Pair]) -> Iterator[tuple[Pair, float]]:
    """Each case that is slower beyond the noise, with that noise as a share of its time."""
    between_nights = math.expm1(SIGMAS * _scatter(pairs))
    for before, after in pairs:
        within_nights = before.speed.get("spread", 0) + after.speed.get("spread", 0)
        noise = max(FLOOR, between_nights, within_nights)
        if after.speed["us"] > before.speed["us"] * (1 + noise):
            yield (before, after), noise
