"""`python3 -m bench.repro REQUEST.json JOB...`: confirm, shrink and export a failure."""

import json
import sys
from pathlib import Path

from bench.model.errors import Exit
from bench.model.events import Finished
from bench.model.investigation import ReproRequest
from bench.model.job import Job
from bench.runner.entry import main
from bench.runner.event_stream import EventStream


def run(events: EventStream, folder: Path) -> Exit:
    from bench.repro.investigation import investigate

    request = ReproRequest(**json.loads(Path(sys.argv[1]).read_bytes()))
    investigate(Job.parse(sys.argv[2:]), request, events, folder)
    events.send(Finished())
    return Exit.GREEN


main(run)
