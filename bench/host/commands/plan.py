import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench import registry
from bench.host.claims import prepare
from bench.host.events import job_events
from bench.host.places import OnHost, place_of
from bench.host.reports.text import counted
from bench.host.request import Request
from bench.host.terminal import Terminal
from bench.model.errors import BenchError, Exit, InfrastructureError
from bench.model.events import (
    LeftOut,
    Planned,
)
from bench.planning.plan import preview


def plan(requests: Sequence[Request]) -> Exit:
    show = Terminal().print
    for request in requests:
        prepare(request)
        cases, left_out = planned_cases(request)
        cases = request.job.share(cases)
        show(f"# {request.name}: {counted(len(cases), 'case')}")
        for reason in dict.fromkeys(each.reason for each in left_out):
            names = ", ".join(dict.fromkeys(e.provider for e in left_out if e.reason == reason))
            show(f"# left out ({reason}): {names}")
        show("\n".join(cases))
        for name in request.external:
            show(f"# external suite: {name}")
        if request.target and request.target.containerised and request.only is None:
            show(_docker_run(request))
    return Exit.GREEN


def planned_cases(request: Request) -> tuple[list[str], list[LeftOut]]:
    target = request.target
    if request.only is not None:
        return list(request.only), []
    if target and not request.job.plugins:
        registry.load()
        planned = preview(request.job)
        return [case.id for case in planned.cases], planned.left_out
    # Plug-ins import torch, and `local` depends on what torch finds.
    job = replace(request.job, plan_only=True)
    try:
        event, *_ = job_events(OnHost(str(request.interpreter)), job)
    except BenchError as error:
        if not (target and target.containerised):
            raise
        # The plug-in may need the image's libraries. Planning needs none of its devices.
        print(
            f"# planning in the image, since on this host: {request.redact(str(error))}",
            file=sys.stderr,
        )
        say = partial(print, "#", file=sys.stderr)
        with place_of(target, say, request.overrides.mounts, with_devices=False) as place:
            event, *_ = job_events(place, job)
    assert isinstance(event, Planned)
    return list(event.cases), event.left_out


def _docker_run(request: Request) -> str:
    from bench.host.container import Container
    from bench.host.engine import engine
    from bench.host.hardware.leases import likely_passthrough
    from bench.host.images import find, image_tag

    target = request.target
    assert target
    passthrough, problem = likely_passthrough(target)
    notes = [f"# these are the usual device names, since {problem}"] if problem else []
    tag = f"accel-bench-{target.platform}:TAG"
    container, plugins = Container(tag, target, passthrough, mounts=request.overrides.mounts), []
    with suppress(InfrastructureError), engine(target.engine) as client:
        if base := find(client, str(target.base)):
            container = replace(container, image=image_tag(target, base["Id"]))
            container = container.fitted_to(client) if find(client, container.image) else container
    if container.image == tag:
        notes.append(
            f"# `bench build {request.name}` gives the tag, which depends on {target.base}"
        )
    for path in request.job.plugins:
        container, inside = container.with_file(Path(path))
        plugins.append(inside)
    arguments = replace(request.job, plugins=plugins).arguments()
    line = shlex.join(container.running("python3", "-m", "bench.runner", *arguments).docker_run())
    return "\n".join([*notes, line])
