"""Puts an op's model calls in the order in which they are worth their time.

A call with twice the weight must be half as dear to have the same turn. So a cheap place runs at
every step, and a dear one at a few that lie far apart. A larger budget only adds calls.
"""

import heapq
import math
import random
import zlib
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from operator import attrgetter, itemgetter
from typing import NamedTuple

from bench.inputs.payloads import patterned, spliced_if_large
from bench.model.cases import Sample
from bench.model.errors import UsageError
from bench.ops import Op
from bench.planning.models.costs import Rates, least_seconds, seconds
from bench.planning.models.frontier import frontier
from bench.planning.models.places import Call, Place
from bench.planning.tiling import may_tile
from bench.planning.validity import check_size

PATTERNS = ("normal", "comb", "scales", "normal", "spike", "faint", "loud")
WORTH_TILING = 1.5
"""Repeated rows hide a few faults, so they must make a case this many times cheaper."""
FIRST_WEIGHTS = (0.2, 0.35)
"""To reach a place at all is worth more than another step at a place that was reached."""
URGENCY_WEIGHTS = (1, 4, 12, 36)
RARER_MODEL_WEIGHT, TWIN_WEIGHT, OTHER_FORMAT_WEIGHT = 3, 4, 12
OTHER_FRONTIER_WEIGHT = 6
LITTLE_DEARER = 1.6
DEGREE_WEIGHTS = {1: 1, 2: 3, 4: 2, 8: 0.7, 16: 3}
"""Most models are served on one device, or on a whole machine."""

_volume, _seconds = attrgetter("volume"), attrgetter("seconds")


class Ranked(NamedTuple):
    call: Call
    sample: Sample
    """Valid, and with its values."""
    seconds: float


class Turn(NamedTuple):
    when: float
    """A call's cost times its weights."""
    ranked: Ranked | None = None
    """None only says that the place has no earlier turn."""
    pattern: int = 0


class Ranking:
    """Keeps what all orders of the same places share, above all the costs."""

    def __init__(self, op: Op, places: Sequence[Place], rates: Rates) -> None:
        self._op, self._costed = op, cache(partial(costed, op, rates=rates))
        weights = _frontier_weights(places)
        candidates = [each for each in map(self._costed, weights) if each]
        kept = _without_stand_in(candidates, weights)
        self._frontier = [Turn(weights[each.call] * each.seconds, each) for each in kept]
        self._places = [
            (place, weight, weight * FIRST_WEIGHTS[0] * least)
            for place, weight in _weighed_places(op, places)
            if (least := _least_seconds(op, place, rates))
        ]

    def order(self, salt: str) -> Iterator[Ranked]:
        """Another `salt` gives other steps at each place."""
        patterns = enumerate(self._frontier, zlib.crc32(salt.encode()))
        edge = sorted((turn._replace(pattern=n) for n, turn in patterns), key=itemgetter(0))
        turns = (self._turns(*each, salt) for each in self._places)
        seen = set()
        for _, each, pattern in heapq.merge(edge, *turns, key=itemgetter(0)):
            if each and each.call not in seen:
                sample = _with_values(self._op, each.sample, pattern)
                if is_valid(self._op, sample):
                    seen.add(each.call)
                    yield each._replace(sample=sample)

    def _turns(self, place: Place, weight: float, start: float, salt: str) -> Iterator[Turn]:
        """In order. Costing is slow, so it is put off until the call could be next.

        No call is taken to cost less than a smaller one, or than half of any other.
        """
        yield Turn(start)
        digest = zlib.crc32(salt.encode(), place.digest)
        calls = _weighed_calls(place, digest)
        known: dict[int, Ranked] = {}
        waiting = [(start, rank) for rank in range(len(calls))]
        while waiting:
            turn, rank = heapq.heappop(waiting)
            if each := known.get(rank):
                yield Turn(turn, each, digest + rank)
                continue
            factor, call = weight * calls[rank][0], calls[rank][1]
            if (soonest := factor * _least_beside(call, known.values())) > turn:
                heapq.heappush(waiting, (soonest, rank))
                continue
            yield Turn(turn)
            if each := self._costed(call):
                known[rank] = each
                heapq.heappush(waiting, (max(turn, factor * each.seconds), rank))


def _frontier_weights(places: Sequence[Place]) -> dict[Call, float]:
    """The calls with their checkpoints' own weights have a frontier too, which comes first."""
    calls = dict.fromkeys(call for place in places for call in place.calls)
    native = dict.fromkeys(call for place in places if place.native for call in place.calls)
    weights = frontier(calls)
    if len(native) in (0, len(calls)):
        return weights
    return {call: OTHER_FRONTIER_WEIGHT * each for call, each in weights.items()} | frontier(native)


def _without_stand_in(candidates: Sequence[Ranked], weights: Mapping[Call, float]) -> list[Ranked]:
    """A larger call is past the same thresholds, and with large weights it costs little more."""
    kept: list[Ranked] = []
    for each in sorted(candidates, key=lambda each: -each.seconds):
        dearest = LITTLE_DEARER * each.seconds
        if not any(
            weights[other.call] <= weights[each.call] and each.call.is_within(other.call)
            for other in kept
            if other.seconds <= dearest
        ):
            kept.append(each)
    return kept


def _least_seconds(op: Op, place: Place, rates: Rates) -> float | None:
    try:
        return least_seconds(op, min(place.calls, key=_volume).sample, rates)
    except UsageError:  # A user's model may lie outside the op's ranges.
        return None


def _least_beside(call: Call, known: Collection[Ranked]) -> float:
    least = min(map(_seconds, known), default=0) / 2
    for each in known:
        if each.seconds > least and each.call.is_within(call):
            least = each.seconds
    return least


def _weighed_calls(place: Place, digest: int) -> list[tuple[float, Call]]:
    """A small call and a middling one first; then by urgency, and the most urgent by size."""
    draw = random.Random(digest).random
    chance = {call: draw() for call in place.calls}.__getitem__
    usual = sorted(
        [call for call in place.calls if call.step.urgency <= 1] or place.calls, key=_volume
    )
    third = len(usual) // 3 + 1
    firsts = [min(part, key=chance) for part in (usual[:third], usual[third : 2 * third]) if part]
    weighed = list(zip(FIRST_WEIGHTS, firsts, strict=False))
    for urgency, weight in enumerate(URGENCY_WEIGHTS):
        calls = [c for c in place.calls if c.step.urgency == urgency and c not in firsts]
        calls.sort(key=chance if urgency else _volume, reverse=True)
        weighed += [(weight * (1 + 2 * n / len(calls)), call) for n, call in enumerate(calls)]
    return weighed


def _weighed_places(op: Op, places: Sequence[Place]) -> Iterator[tuple[Place, float]]:
    """Of places that differ in no size, a native one with the fewest features gets most time."""
    twins: defaultdict[Hashable, list[Place]] = defaultdict(list)
    for place in places:
        twins[place.calls[0].ranks, place.calls[0].sizes, place.calls[-1].sizes].append(place)
    for alike in twins.values():
        weights = {place: _place_weight(op, place) for place in alike}
        features = {place: len(op.features_of(place.calls[0].sample)) for place in alike}
        alike.sort(key=lambda place: (not place.native, features[place], weights[place]))
        least = min(weights.values())
        yield alike[0], least
        yield from ((place, TWIN_WEIGHT * weights[place]) for place in alike[1:])


def _place_weight(op: Op, place: Place) -> float:
    users = place.calls[0].users
    weights = (DEGREE_WEIGHTS[m.degree] * (1 if m.leading else RARER_MODEL_WEIGHT) for m in users)
    other_format = 1 if place.native else OTHER_FORMAT_WEIGHT
    deployments = sum(map(len, place.calls[0].models.values())) or 1
    return min(weights, default=1) * other_format / math.sqrt(deployments)


def costed(op: Op, call: Call, rates: Rates) -> Ranked | None:
    """None for a call that is too large, or whose parameters the op does not take."""
    try:
        sample = spliced_if_large(op, op.fit(op.normalised(call.sample), call.ranks))
    except UsageError:
        return None
    cost = seconds(op, sample, call.ranks, rates)
    if cost > WORTH_TILING * rates.seconds.cases * call.ranks and may_tile(op, sample):
        tiled = replace(sample, tiled=True, spliced=True)
        if WORTH_TILING * (less := seconds(op, tiled, call.ranks, rates)) < cost:
            sample, cost = tiled, less
    return Ranked(call, sample, cost) if math.isfinite(cost) else None


def is_valid(op: Op, sample: Sample) -> bool:
    try:
        check_size(op, sample)
    except UsageError:
        return False
    return True


def _with_values(op: Op, sample: Sample, turn: int) -> Sample:
    """An op that sums products, or has chosen a pattern, knows best what shows its faults."""
    if sample.values != "normal" or op.flops(sample, 1) or not patterned(op, sample):
        return sample
    return replace(sample, values=PATTERNS[turn % len(PATTERNS)])
