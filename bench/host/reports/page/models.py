"""The view by model: its verdicts in words, and the data from which the script lists the places."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bench.host.reports.page.table import Numbering, ResultTable, embedded
from bench.host.reports.text import printable
from bench.host.store.target_run import TargetRun
from bench.host.verdict.serving import Check, CheckedPlace, ModelChecks, Serving
from bench.model.words import counted

MOST_OPS_NAMED = 2


@dataclass(frozen=True)
class Answer:
    tone: str
    words: str
    reason: str


NOT_CHECKED = Answer("idle", "not checked", "no call of it was planned")


def _listed(words: Iterable[object]) -> str:
    return ", ".join(map(str, words))


def _providers(subjects: Iterable[tuple[str, str]]) -> str:
    ops = defaultdict(list)
    for op, provider in sorted(subjects):
        ops[provider].append(op)
    return _listed(
        f"{provider} ({_listed(own) if len(own) <= MOST_OPS_NAMED else counted(len(own), 'op')})"
        for provider, own in ops.items()
    )


def answer(by_degree: Mapping[int, Serving]) -> Answer:
    """Green is for a model of which every place passed, and no provider was wrong."""
    each = by_degree.values()
    whole = [degree for degree, serving in by_degree.items() if serving.complete]
    at = "" if len(whole) == len(each) else f" at tp {_listed(whole)}"
    trusted = {name for degree in whole for _, name in by_degree[degree].trusted}
    libraries = _listed(sorted({name.partition(".")[0] for name in trusted}))
    if faulty := {subject for serving in each for subject in serving.faulty}:
        rest = f"safe as sampled{at}, with {libraries}" if whole else _progress(each)
        return Answer("red", f"not safe with {_providers(faulty)}", f"otherwise: {rest}")
    if not whole:
        return Answer("idle", "not shown to be safe", _progress(each))
    rest = _listed(degree for degree in by_degree if degree not in whole)
    reason = f"with {libraries}" + (f"; not shown at tp {rest}" if rest else "")
    return Answer("green", f"safe as sampled{at}", reason)


def _progress(servings: Iterable[Serving]) -> str:
    each = list(servings)
    if not all(serving.recorded for serving in each):
        return "this run did not record which calls the model makes"
    covered, places = sum(s.covered for s in each), sum(s.places for s in each)
    missing = {op for serving in each for op in serving.missing_ops}
    unplanned = f", and {counted(len(missing), 'op')} not run" if missing else ""
    return f"{covered:,} of {counted(places, 'place')} passed{unplanned}"


class ModelView:
    def __init__(self, runs: Sequence[TargetRun], table: ResultTable) -> None:
        self._checks = {run.target: ModelChecks(run) for run in runs}
        self._runs, self._table = runs, table
        self._users, self._reasons = Numbering[str](), Numbering[str]()
        self.names = sorted({name for each in self._checks.values() for name in each.models})
        self.targets = [target for target, each in self._checks.items() if each.models]
        self.other_targets = [target for target in self._checks if target not in self.targets]

    def answer(self, model: str, target: str) -> Answer:
        by_degree = self._checks[target].models.get(model)
        return answer(by_degree) if by_degree else NOT_CHECKED

    def block(self) -> str:
        runs = [run for run in self._runs if run.target in self.targets]
        targets = {printable(run.target): self._of_target(run) for run in runs}
        return embedded(
            {
                "targets": targets,
                "checks": list(Check),
                "users": list(map(json.loads, self._users)),
                "reasons": list(map(printable, self._reasons)),
            }
        )

    def _of_target(self, run: TargetRun) -> dict[str, Any]:
        checks = self._checks[run.target]
        faults = defaultdict(list)
        for result in run.results:
            if result.red and result.ran:
                faults[f"{result.op}/{result.provider}"].append(result)
        return {
            "models": {name: self._of_model(run.target, name) for name in checks.models},
            "providers": checks.providers,
            "absent": {
                op: {name: self._reasons[reason] for name, reason in absent.items()}
                for op, absent in checks.absent.items()
            },
            "red": {
                subject: (len(own), self._table.select(f"{subject}, red on {run.target}", own))
                for subject, own in faults.items()
            },
            "places": [self._of_place(run.target, place) for place in checks.places],
        }

    def _of_model(self, target: str, model: str) -> dict[str, Any]:
        checks = self._checks[target]
        by_degree = checks.models[model]
        views = {"": by_degree} | {str(k): {k: serving} for k, serving in by_degree.items()}
        faults = [result for result, _ in checks.faults.get(model, ())]
        label = f"wrong in a call of {model} on {target}"
        return {
            "ops": checks.ops_of(model),
            "faults": (len(faults), self._table.select(label, faults)) if faults else None,
            "degrees": {
                degree: vars(answer(own))
                | {"faulty": sorted({"/".join(each) for s in own.values() for each in s.faulty})}
                for degree, own in views.items()
            },
        }

    def _of_place(self, target: str, place: CheckedPlace) -> list[Any]:
        """A provider without a finding was thinned out there."""
        findings = {
            provider: [
                list(Check).index(each.check),
                each.passed,
                self._reasons[each.reason],
                self._table.row_of(target, each.case) if each.case else None,
            ]
            for provider, each in place.findings.items()
            if each.check != Check.THINNED
        }
        planned = place.planned
        users = self._users[json.dumps(place.users)]
        return [planned.op, planned.example, planned.calls, users, findings]
