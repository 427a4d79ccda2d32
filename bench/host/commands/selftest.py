"""Runs the catalogue on a target, and scores the bench."""

from collections import defaultdict
from contextlib import closing
from dataclasses import replace

from bench import registry
from bench.host.events import job_events
from bench.host.reports.text import headline
from bench.host.request import Request
from bench.host.terminal import Terminal
from bench.model.errors import Exit, InfrastructureError
from bench.model.events import (
    Planned,
)
from bench.model.results import Result

Key = tuple[str, str]


def selftest(request: Request) -> Exit:
    registry.load(selftest=True)
    from bench.selftest import FAULTS, KINDS

    terminal = Terminal()
    reds, ran, left_out = _run(request, terminal)
    scores: defaultdict[int, list[bool]] = defaultdict(list)
    mistakes = []
    for key in sorted(ran):
        name, planted, red = "/".join(key), FAULTS.get(key), reds[key]
        if planted:
            caught = any(result.kind == planted.symptom for result in red)
            scores[planted.kind].append(caught)
            if not caught:
                how = (
                    f"red for another reason: {red[0].id}: {headline(red[0])}" if red else "missed"
                )
                mistakes.append(f"{name}: {how}")
        elif red:
            mistakes.append(f"{name}: false alarm: {red[0].id}: {headline(red[0])}")
    variants = ran - FAULTS.keys()
    everything = [caught for kind in scores.values() for caught in kind]
    terminal.table(
        [
            ("kind of fault", "caught"),
            *((f"K{k} {KINDS[k]}", f"{sum(scores[k])}/{len(scores[k])}") for k in sorted(scores)),
            ("all faults", f"{sum(everything)}/{len(everything)}"),
            (
                "correct variants flagged",
                f"{sum(bool(reds[key]) for key in variants)}/{len(variants)}",
            ),
        ]
    )
    for reason, names in left_out.items():
        terminal.print(f"not run ({reason}): {', '.join(sorted(names))}")
    for mistake in mistakes:
        terminal.print(mistake, "red")
    if not ran:
        raise InfrastructureError("no entry of the catalogue could run")
    return Exit.RED if mistakes else Exit.GREEN


def _run(
    request: Request, terminal: Terminal
) -> tuple[dict[Key, list[Result]], set[Key], dict[str, set[str]]]:
    job = replace(request.job, suite="full", selftest=True, require=[], plugins=[])
    reds: defaultdict[Key, list[Result]] = defaultdict(list)
    left_out: defaultdict[str, set[str]] = defaultdict(set)
    ran: set[Key] = set()
    skipped: dict[Key, str] = {}
    with (
        request.place(lambda line: terminal.say(request.name, line)) as place,
        closing(job_events(place, job)) as events,
    ):
        for event in events:
            if isinstance(event, Planned):
                terminal.print(f"{request.name}: selftest on {event.hardware.name}")
                for absent in event.left_out:
                    left_out[absent.reason].add(absent.provider)
            if not isinstance(event, Result):
                continue
            result = event
            key = (result.op, result.provider)
            if result.infrastructure:
                raise InfrastructureError(f"{result.id}: {result.message}")
            if result.red:
                if not reds[key]:
                    terminal.say(request.name, f"{result.kind} at {result.id}")
                reds[key].append(result)
            if result.ran:
                ran.add(key)
            else:
                skipped[key] = result.message
    for key in skipped.keys() - ran:
        left_out[skipped[key]].add(key[1])
    return reds, ran, left_out
