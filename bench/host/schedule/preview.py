"""The cases that a request would run, found without holding its devices."""

import sys
from dataclasses import replace
from functools import partial

from bench import registry
from bench.host.backends import backend_of
from bench.host.backends.event_stream import job_events
from bench.host.backends.local import LocalInterpreter
from bench.host.config.request import Request
from bench.model.errors import BenchError
from bench.model.events import (
    LeftOut,
    Planned,
)
from bench.planning.plan import preview


def planned_cases(request: Request) -> tuple[list[str], list[LeftOut]]:
    if request.only is not None:
        return list(request.only), []
    if request.target and not request.job.plugins:
        registry.load()
        planned = preview(request.job)
        return [case.id for case in planned.cases], planned.left_out
    # Plug-ins import torch, and `local` depends on what torch finds.
    job = replace(request.job, plan_only=True)
    try:
        event, *_ = job_events(LocalInterpreter(request.python), job)
    except BenchError as error:
        backend = backend_of(request)
        if not backend.containers:
            raise
        # The plug-in may need the image's libraries. Planning needs none of its devices.
        print(
            f"# planning in the image, since on this host: {request.redact(str(error))}",
            file=sys.stderr,
        )
        say = partial(print, "#", file=sys.stderr)
        with backend.open(say, with_devices=False) as python:
            event, *_ = job_events(python, job)
    assert isinstance(event, Planned)
    return list(event.cases), event.left_out
