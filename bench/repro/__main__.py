"""`python3 -m bench.repro ORDER.json JOB...`: confirm a failure, then shrink and export it."""

import json
import sys
from pathlib import Path

from bench.model.errors import Exit
from bench.model.events import (
    Finished,
)
from bench.model.investigation import Order
from bench.model.job import Job
from bench.runner.entry import main
from bench.runner.events import Events


def run(events: Events, folder: Path) -> Exit:
    from bench.repro.investigation import investigate

    order = Order(**json.loads(Path(sys.argv[1]).read_bytes()))
    investigate(Job.parse(sys.argv[2:]), order, events, folder)
    events.send(Finished())
    return Exit.GREEN


main(run)
