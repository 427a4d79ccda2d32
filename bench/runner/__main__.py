"""`python3 -m bench.runner`: run a job here, and print what happens."""

import sys
from pathlib import Path

from bench.model.errors import Exit
from bench.model.job import Job
from bench.runner.entry import main
from bench.runner.event_stream import EventStream


def run(events: EventStream, folder: Path) -> Exit:
    from bench.runner.supervisor.main import supervise

    return supervise(Job.parse(sys.argv[1:]), events, folder)


main(run)
