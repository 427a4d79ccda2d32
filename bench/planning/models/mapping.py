"""Notes which cases stand for which of the models' calls, so that a report can name the rest."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from bench.model.cases import Case
from bench.model.places import PlannedPlace
from bench.ops import OPS
from bench.planning.models.places import Call, Place
from bench.registry import Provider


class Mapper:
    def __init__(self) -> None:
        self.providers: dict[str, list[str]] = {}
        self._cases: defaultdict[Call, list[Case]] = defaultdict(list)
        self._limits: defaultdict[Call, dict[str, str]] = defaultdict(dict)

    def note_provider(self, provider: Provider) -> None:
        self.providers.setdefault(provider.op, []).append(provider.name)

    def note_case(self, call: Call, case: Case) -> None:
        self._cases[call].append(case)

    def note_limit(self, call: Call, provider: Provider, limit: str) -> None:
        self._limits[call][provider.name] = limit

    def planned(self, places: Mapping[str, Sequence[Place]]) -> list[PlannedPlace]:
        return [self._planned(op, each) for op, own in places.items() for each in own if each.sites]

    def _planned(self, op: str, place: Place) -> PlannedPlace:
        users: dict[str, dict[str, list[int]]] = {}
        for model, name in place.sites:
            users.setdefault(model.name, {}).setdefault(name, []).append(model.degree)
        first = place.calls[0]
        ranks = first.ranks if OPS[op].distributed else None
        shape = "x".join(map(str, first.sample.shape))
        planned = PlannedPlace(op, users, ranks, len(place.calls), shape)
        for call in place.calls:
            planned.limits.update(self._limits.get(call, {}))
            for case in self._cases.get(call, ()):
                planned.cases.setdefault(case.provider, []).append(case.id)
        return planned
