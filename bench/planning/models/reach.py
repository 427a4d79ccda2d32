"""How much of the served models a plan reaches, as data that can be joined from op to op."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from bench.model.places import ModelMap, PlannedPlace
from bench.ops import OPS
from bench.planning.models.places import deployments, derives_calls, has_site


@dataclass(frozen=True)
class Reach:
    places: Counter[str]
    """How many each op has."""
    missed: Counter[str]
    """How many of those have no case."""
    planned: list[PlannedPlace]
    providers: dict[str, list[str]]

    def joined(self, other: "Reach") -> "Reach":
        """With that of other ops."""
        return Reach(
            Counter({**self.places, **other.places}),
            self.missed + other.missed,
            self.planned + other.planned,
            self.providers | other.providers,
        )

    def notes(self) -> list[str]:
        guessed = [op for op in self.places if not derives_calls(OPS[op])]
        notes = [
            f"{op} has no model_calls(), so it runs only at the hidden sizes" for op in guessed
        ]
        if self.missed:
            most = ", ".join(f"{count} of {op}" for op, count in self.missed.most_common(3))
            notes.append(
                f"time or memory leaves out {self.missed.total():,} of {self.places.total():,} "
                f"places in the models ({most}); --model, --op and --budget reach more"
            )
        return notes

    def model_map(self, models: Sequence[str]) -> ModelMap:
        """It names every op that a model calls, also those that were not planned."""
        called: dict[str, dict[str, list[int]]] = {}
        for model in deployments(tuple(models)):
            for op in filter(derives_calls, OPS.values()):
                if has_site(op, model):
                    called.setdefault(model.name, {}).setdefault(op.name, []).append(model.degree)
        return ModelMap(called, self.planned, self.providers)
