"""Runs the catalogue on a target, and scores the bench."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from bench import registry
from bench.host.backends import backend_of
from bench.host.backends.event_stream import job_events
from bench.host.backends.protocol import Interpreter
from bench.host.config.overrides import Overrides
from bench.host.config.request import resolve
from bench.host.reports.sharpness import sharpness_table
from bench.host.reports.terminal import Terminal
from bench.host.verdict.causes import headline
from bench.model.errors import Exit, InfrastructureError, UsageError, unknown
from bench.model.events import Canary, Event, Planned, Sharpness
from bench.model.job import Job
from bench.model.results import Kind, Result
from bench.model.words import counted
from bench.ops import OPS
from bench.planning.plan import chosen_providers

OpProvider = tuple[str, str]
SUITES = ("full", "models", "explore")
DRAWS = 300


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
    foreign: set[OpProvider] = field(default_factory=set)
    """Those that are written for other platforms."""

    def add(self, event: Event, symptom: Kind = Kind.NONE) -> None:
        """`symptom` is what the entry was planted to show."""
        if isinstance(event, Planned):
            self.planned |= {(op, name) for op, name, *_ in (c.split("/") for c in event.cases)}
            for absent in event.left_out:
                reasons = self.excuses if absent.foreign else self.obstacles
                reasons[absent.op, absent.provider] = absent.reason
                self.foreign |= {(absent.op, absent.provider)} if absent.foreign else set()
        elif isinstance(event, Canary) and not event.caught:
            raise InfrastructureError("the canary was not caught, so no verdict can be trusted")
        elif isinstance(event, Result):
            if event.infrastructure and event.kind != symptom:
                raise InfrastructureError(f"{event.id}: {event.message}")
            self._add_result(event)

    def _add_result(self, result: Result) -> None:
        key = (result.op, result.provider)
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
        expected = set(selected) & (
            self.planned | self.obstacles.keys() if narrowed else set(selected)
        )
        excused = self.excuses.keys() - self.obstacles.keys()
        return {
            key: self.obstacles.get(key, "nothing of it was judged")
            for key in sorted(expected - self.ran - excused)
        }


def selftest(target: str, overrides: Overrides, job_options: Mapping[str, Any]) -> Exit:
    (request,) = resolve([target], overrides, **job_options)
    registry.load(selftest=True)
    job, terminal = replace(request.job, require=[]), Terminal()
    suites = job.suites if job_options.get("suite") else list(SUITES)
    for suite in set(suites) - set(SUITES):
        raise UsageError(unknown("suite of the self-test", suite, SUITES))
    with backend_of(request).open(lambda line: terminal.say(request.name, line)) as python:
        if job.sharpness or not (job.providers or job_options.get("suite")):
            with closing(job_events(python, replace(job, sharpness=True))) as events:
                terminal.table(sharpness_table([e for e in events if isinstance(e, Sharpness)]))
        # The catalogue has nothing for a plug-in's ops.
        ops = [op for op in job.ops if op in OPS or not job.plugins]
        if job.sharpness or (job.ops and not ops):
            return Exit.GREEN
        job = replace(job, ops=ops, selftest=True, plugins=[], models=[], budget=None, draws=None)
        entries = _entries_by_suite(job, suites, variants_in_all=bool(job_options.get("suite")))
        tally, draws = Tally(), job_options.get("draws", DRAWS)
        for suite, selected in entries.items():
            in_suite = replace(job, suite=suite, draws=draws if suite == "explore" else None)
            for news in _run_entries(python, in_suite, selected, tally):
                terminal.say(request.name, news)
    return _verdict(job, set[OpProvider]().union(*entries.values()), tally, terminal)


def _entries_by_suite(
    job: Job, suites: Sequence[str], variants_in_all: bool
) -> dict[str, set[OpProvider]]:
    from bench.selftest import FAULTS

    keys = {(provider.op, provider.name) for provider in chosen_providers(job)}
    variants = keys - FAULTS.keys()
    by_suite = {
        suite: {key for key in keys - variants if FAULTS[key].suite == suite}
        | (variants if variants_in_all or suite == "full" else set())
        for suite in suites
    }
    return {suite: entries for suite, entries in by_suite.items() if entries}


def _run_entries(
    python: Interpreter, job: Job, entries: set[OpProvider], tally: Tally
) -> Iterator[str]:
    """Each fault is first tried only where it says it shows, which saves planning the rest."""
    from bench.selftest import FAULTS

    for hinted in (True, False):
        due = (entries & FAULTS.keys() if hinted else entries) - tally.first_red.keys()
        due = {key for key in due if key not in tally.foreign}
        if not due:
            continue
        ops, names = (sorted(set(words)) for words in zip(*due, strict=True))
        narrowed = replace(job, ops=ops, providers=names, hinted=hinted)
        with closing(job_events(python, narrowed)) as events:
            for event in events:
                key = (event.op, event.provider) if isinstance(event, Result) else None
                if key is None or key in due:  # Another op may have an entry of the same name.
                    tally.add(event, FAULTS[key].symptom if key in FAULTS else Kind.NONE)
                if isinstance(event, Planned):
                    kernels, cases = counted(len(due), "kernel"), counted(len(event.cases), "case")
                    yield f"{kernels}, in up to {cases} of {job.suite}, on {event.hardware.name}"
                elif isinstance(event, Result) and key and event is tally.first_red.get(key):
                    yield f"{event.kind} at {event.id}"


def _verdict(job: Job, selected: set[OpProvider], tally: Tally, terminal: Terminal) -> Exit:
    mistakes = _print_scores(tally, terminal)
    missing = tally.missing(selected, narrowed=bool(job.dtypes or job.modes or job.world_sizes))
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
