"""The cases that a request would run, found without holding its devices."""

import sys
from dataclasses import replace
from functools import partial

from bench import registry
from bench.host.backends import backend_of
from bench.host.backends.event_stream import job_events
from bench.host.backends.local import LocalInterpreter
from bench.host.backends.protocol import Backend
from bench.host.config.request import Request
from bench.model.errors import BenchError
from bench.model.events import Event, LeftOut, Planned
from bench.model.job import Job
from bench.planning.plan import preview
from bench.planning.workers import usual_workers


def planned_cases(request: Request) -> tuple[list[str], list[LeftOut]]:
    if request.only is not None:
        return list(request.only), []
    if request.has_only_built_in_providers:
        registry.load()
        planned = preview(request.job, usual_workers())
        return [case.id for case in planned.cases], planned.left_out
    # Plug-ins import torch, and `local` depends on what torch finds.
    job, backend = replace(request.job, plan_only=True), backend_of(request)
    if backend.containers and request.target and request.target.entry_points:
        event = _plan_in_image(backend, job, "its packages register providers")
    else:
        try:
            event, *_ = job_events(LocalInterpreter(request.python), job)
        except BenchError as error:
            if not backend.containers:
                raise
            # The plug-in may need the image's libraries.
            event = _plan_in_image(backend, job, f"on this host: {request.redact(str(error))}")
    assert isinstance(event, Planned)
    for note in event.notes:
        if note.startswith(registry.ENTRY_POINT):
            print(f"# {request.redact(note)}", file=sys.stderr)
    return list(event.cases), event.left_out


def _plan_in_image(backend: Backend, job: Job, reason: str) -> Event:
    """Planning needs none of its devices."""
    say = partial(print, "#", file=sys.stderr)
    say(f"planning in the image, since {reason}")
    with backend.open(say, with_devices=False) as python:
        event, *_ = job_events(python, job)
    return event
