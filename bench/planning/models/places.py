"""Collects an op's calls from served models, and merges those that are equal."""

import math
import zlib
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import islice
from operator import le

from bench.model.cases import Sample
from bench.model.errors import UsageError
from bench.ops import Op
from bench.planning.trials import with_own_axes
from bench.served import Model, Step
from bench.served.sources import models_named

GUESSED_URGENCY = 1
"""An op that says nothing of models may be dear in unseen ways, so it gets few steps."""


class Call:
    def __init__(self, sample: Sample, ranks: int, step: Step) -> None:
        self.sample, self.ranks = sample, ranks
        self.step = step
        """The first in which it is made."""
        self.users: list[Model] = []
        self.volume = math.prod(sample.shape)
        self.sizes = sample.shape
        """Its axes, and then its `whole_numbers`."""
        self.whole_numbers: tuple[tuple[str, int], ...] = ()
        """The parameters that are such, by name."""
        for name, value in sample.params.items():
            if type(value) is int:
                self.sizes += (value,)
                self.whole_numbers += ((name, value),)

    def is_within(self, other: "Call") -> bool:
        return len(self.sizes) == len(other.sizes) and all(map(le, self.sizes, other.sizes))

    @cached_property
    def models(self) -> dict[str, list[int]]:
        """The tensor-parallel degrees at which each model makes it."""
        degrees = defaultdict(set)
        for model in self.users:
            degrees[model.name].add(model.degree)
        return {name: sorted(each) for name, each in degrees.items()}


@dataclass(eq=False)
class Place:
    """Where a model calls an op, such as one projection at one degree, with its call in each step.

    The same place in several models is one.
    """

    calls: tuple[Call, ...]
    native: bool = False
    """Some model has it with the weights as its checkpoint stores them."""
    sites: list[tuple[Model, str]] = field(default_factory=list)
    """The models for which it is native and the nearest to a call site, with that site's name."""

    @cached_property
    def digest(self) -> int:
        return zlib.crc32(self.calls[0].sample.name.encode())


def derives_calls(op: Op) -> bool:
    return type(op).model_calls is not Op.model_calls


@cache
def deployments(words: tuple[str, ...]) -> list[Model]:
    return [split for model in models_named(words) for split in model.splits()]


def places_of(op: Op, words: Sequence[str], world_sizes: Sequence[int]) -> list[Place]:
    """In the models with these names. A degree that the target lacks runs on fewer ranks."""
    calls: dict[Hashable, Call] = {}
    places: dict[frozenset[Call], Place] = {}
    for model in _on_ranks(tuple(words), tuple(world_sizes)):
        is_site = derives_calls(op) and model.ranks == _nearest(model.degree, world_sizes)
        for name, own in _calls_by_place(op, model, calls).items():
            if not (place := places.get(key := frozenset(own))):
                place = places[key] = Place(tuple(own))
            if op.serves_checkpoint(model, place.calls[0].sample):
                place.native = True
                if is_site:
                    place.sites.append((model, name))
    return list(places.values())


def has_site(op: Op, model: Model) -> bool:
    """Whether the model calls the op with its checkpoint's weights. This derives few calls."""
    calls: Iterator[Sample] = (c for s in model.steps for c in op.model_calls(model, s).values())
    if type(op).serves_checkpoint is Op.serves_checkpoint:  # That looks only at the model.
        calls = islice(calls, 1)
    return any(op.serves_checkpoint(model, call) for call in calls)


@cache
def _on_ranks(words: tuple[str, ...], world_sizes: tuple[int, ...]) -> list[Model]:
    return [
        model if ranks == model.ranks else replace(model, ranks=ranks)
        for model in deployments(words)
        for ranks in _group_sizes(model.degree, world_sizes)
    ]


def _nearest(degree: int, world_sizes: Sequence[int]) -> int:
    return max((size for size in world_sizes if size <= degree), default=min(world_sizes))


def _group_sizes(degree: int, world_sizes: Sequence[int]) -> list[int]:
    """The nearest; and those, such as 3, that are nearest to no degree go with the next one up."""
    nearest = _nearest(degree, world_sizes)
    return [size for size in world_sizes if size == nearest or degree / 2 < size < degree]


def _calls_by_place(
    op: Op, model: Model, known: dict[Hashable, Call]
) -> Mapping[str, Collection[Call]]:
    """The catalogue makes over a million calls, so this loop is kept lean."""
    by_place: defaultdict[str, dict[Call, None]] = defaultdict(dict)
    derived, ranks = derives_calls(op), model.ranks
    for step in model.steps:
        found = op.model_calls(model, step) if derived else _guessed(op, model, step)
        if not isinstance(found, (dict, Mapping)):
            raise _not_samples(op)
        for place, sample in found.items():
            if type(sample) is not Sample:
                raise _not_samples(op)
            key: tuple[object, ...] = (
                ranks,
                sample.shape,
                sample.values,
                sample.aim,
                sample.sequence,
            )
            if sample.params or sample.layouts:
                key = (*key, *sample.params.items(), *sample.layouts.items())
            if (call := known.get(key)) is None:
                call = known[key] = Call(sample, ranks, step)
            by_place[place][call] = None
            if derived:
                call.users.append(model)
    return by_place


def _not_samples(op: Op) -> UsageError:
    return UsageError(f"model_calls() of {op.name} must return a dict from names to samples")


def _guessed(op: Op, model: Model, step: Step) -> dict[str, Sample]:
    """The op's usual way to be called, on (tokens, hidden size)."""
    if step.urgency > GUESSED_URGENCY:
        return {}
    extent = with_own_axes(op, (step.tokens, min(model.hidden, op.max_width)))
    variants = op.rotation(extent) or op.variants(extent)
    return {"hidden": variants[0]} if variants else {}
