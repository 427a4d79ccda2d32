"""Runs the catalogue on a target, and scores the bench."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from bench import registry
from bench.host.backends import backend_of
from bench.host.backends.event_stream import job_events
from bench.host.config.overrides import Overrides
from bench.host.config.request import resolve
from bench.host.reports.terminal import Terminal
from bench.host.verdict.causes import headline
from bench.model.errors import Exit, InfrastructureError
from bench.model.events import Canary, Event, Planned
from bench.model.job import Job
from bench.model.results import Kind, Result
from bench.planning.plan import PLANTED

OpProvider = tuple[str, str]


@dataclass
class Tally:
    """What became of each entry of the catalogue."""

    planned: set[OpProvider] = field(default_factory=set)
    ran: set[OpProvider] = field(default_factory=set)
    first_red: dict[OpProvider, Result] = field(default_factory=dict)
    symptoms: defaultdict[OpProvider, set[Kind]] = field(default_factory=lambda: defaultdict(set))
    excuses: dict[OpProvider, str] = field(default_factory=dict)
    """Why this platform cannot run an entry, or some of its cases."""
    obstacles: dict[OpProvider, str] = field(default_factory=dict)
    """Any other reason."""

    def add(self, event: Event) -> None:
        if isinstance(event, Planned):
            self.planned = {(op, name) for op, name, *_ in (c.split("/") for c in event.cases)}
            for absent in event.left_out:
                reasons = self.excuses if absent.foreign else self.obstacles
                reasons[absent.op, absent.provider] = absent.reason
        elif isinstance(event, Canary) and not event.caught:
            raise InfrastructureError("the canary was not caught, so no verdict can be trusted")
        elif isinstance(event, Result):
            self._add_result(event)

    def _add_result(self, result: Result) -> None:
        key = (result.op, result.provider)
        if result.infrastructure:
            raise InfrastructureError(f"{result.id}: {result.message}")
        if result.red:
            self.first_red.setdefault(key, result)
            self.symptoms[key].add(result.kind)
        if result.red or (result.ran and result.judged):
            self.ran.add(key)
        elif result.kind == Kind.PLATFORM:
            self.excuses[key] = result.message
        elif result.status == "skipped":
            self.obstacles[key] = result.message

    def missing(self, selected: Collection[OpProvider], narrowed: bool) -> dict[OpProvider, str]:
        """The entries that should have run here and did not, each with what is known of why."""
        expected = (self.planned | self.obstacles.keys()) if narrowed else set(selected)
        excused = self.excuses.keys() - self.obstacles.keys()
        return {
            key: self.obstacles.get(key, "nothing of it was judged")
            for key in sorted(expected - self.ran - excused)
        }


def selftest(target: str, overrides: Overrides, job_options: Mapping[str, Any]) -> Exit:
    (request,) = resolve([target], overrides, **job_options)
    registry.load(selftest=True)
    job = replace(request.job, suite="full", selftest=True, require=[], plugins=[])
    terminal, tally = Terminal(), Tally()
    with (
        backend_of(request).open(lambda line: terminal.say(request.name, line)) as python,
        closing(job_events(python, job)) as events,
    ):
        for event in events:
            tally.add(event)
            if isinstance(event, Planned):
                terminal.print(f"{request.name}: selftest on {event.hardware.name}")
            elif isinstance(event, Result) and event is tally.first_red.get(
                (event.op, event.provider)
            ):
                terminal.say(request.name, f"{event.kind} at {event.id}")
    mistakes = _print_scores(tally, terminal)
    selected = _selected(job)
    missing = tally.missing(
        selected, bool(job.dtypes or job.modes or job.world_sizes or job.keyword or job.cases)
    )
    not_run = defaultdict(set)
    for key in selected - tally.ran - missing.keys():
        not_run[tally.excuses.get(key, "outside the selection")].add(key[1])
    for reason, names in not_run.items():
        terminal.print(f"not run ({reason}): {', '.join(sorted(names))}")
    for key, reason in missing.items():
        terminal.print(f"{'/'.join(key)}: did not run: {reason}", "red")
    for mistake in mistakes:
        terminal.print(mistake, "red")
    if not tally.ran:
        raise InfrastructureError("no entry of the catalogue could run")
    if missing:
        return Exit.INFRASTRUCTURE
    return Exit.RED if mistakes else Exit.GREEN


def _selected(job: Job) -> set[OpProvider]:
    return {
        key
        for key, provider in registry.PROVIDERS.items()
        if provider.name.startswith(PLANTED) and (not job.ops or provider.op in job.ops)
        if not job.providers or any(map(provider.answers_to, job.providers))
    }


def _print_scores(tally: Tally, terminal: Terminal) -> list[str]:
    """Returns the misses and false alarms."""
    from bench.selftest import FAULTS, KINDS

    scores: defaultdict[int, list[bool]] = defaultdict(list)
    mistakes = []
    for key in sorted(tally.ran):
        name, planted, red = "/".join(key), FAULTS.get(key), tally.first_red.get(key)
        if planted:
            caught = planted.symptom in tally.symptoms[key]
            scores[planted.kind].append(caught)
            if not caught:
                how = f"red for another reason: {red.id}: {headline(red)}" if red else "missed"
                mistakes.append(f"{name}: {how}")
        elif red:
            mistakes.append(f"{name}: false alarm: {red.id}: {headline(red)}")
    variants = tally.ran - FAULTS.keys()
    everything = [caught for kind in scores.values() for caught in kind]
    terminal.table(
        [
            ("kind of fault", "caught"),
            *((f"K{k} {KINDS[k]}", f"{sum(scores[k])}/{len(scores[k])}") for k in sorted(scores)),
            ("all faults", f"{sum(everything)}/{len(everything)}"),
            (
                "correct variants flagged",
                f"{len(variants & tally.first_red.keys())}/{len(variants)}",
            ),
        ]
    )
    return mistakes
