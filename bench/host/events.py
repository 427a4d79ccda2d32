"""Starts the runner in a place, and reads its events."""

import json
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.errors import Exit, Exited, InfrastructureError, UsageError
from bench.host.places import Place
from bench.job import Job


def job_events(place: Place, job: Job) -> Generator[dict[str, Any], None, None]:
    job = replace(job, events=True, plugins=[place.bring(Path(path)) for path in job.plugins])
    if job.only:
        job = replace(job, only=place.bring(Path(job.only)))
    return events(place, ["-m", "bench.runner", *job.arguments()])


def events(place: Place, arguments: Sequence[str]) -> Generator[dict[str, Any], None, None]:
    """A `problem` event, or an end without a last word, is raised."""
    pending, noise, finished = bytearray(), b"", False
    try:
        with closing(place.python(arguments)) as chunks:
            for output, errors in chunks:
                pending += output or b""
                *lines, pending = pending.split(b"\n") if b"\n" in (output or b"") else [pending]
                other = [line + b"\n" for line in lines if not line.startswith(b'{"event"')]
                noise = (noise + b"".join(other) + (errors or b""))[-4000:]
                for event in (json.loads(line) for line in lines if line.startswith(b'{"event"')):
                    if event["event"] == "problem":
                        usage = event["exit"] == Exit.USAGE
                        raise (UsageError if usage else InfrastructureError)(event["message"])
                    finished |= event["event"] == "finished"
                    yield event
        ending = "exit code 0"
    except Exited as error:
        ending = str(error)
    if not finished:
        raise InfrastructureError(
            f"the runner stopped early ({ending})\n{noise.decode(errors='replace')}".strip()
        )
