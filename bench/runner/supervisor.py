"""Plans a job and starts its lanes. It has imported torch, but never touches a device."""

import gc
import importlib
import os
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from bench import platforms, registry
from bench.model.cases import COMPILED_MODES
from bench.model.errors import Exit, InfrastructureError
from bench.model.events import Finished, Planned
from bench.model.job import Job
from bench.model.results import Kind
from bench.runner import environment
from bench.runner.batches import Batch
from bench.runner.events import Events
from bench.runner.lane import Lane
from bench.runner.processes import FORK
from bench.runner.ranks import Site
from bench.runner.scout import Scout
from bench.runner.survey import survey
from bench.runner.verdicts import Verdict, to_result


def supervise(job: Job, events: Events, scratch: Path) -> Exit:
    registry.load()
    platform = platforms.named(job.platform)
    with closing(Scout(job, platform, scratch)) as scout:
        found = scout.ask(survey, job)
    plan, platform.hardware = found.plan, found.hardware
    cases = {case.id: case.to_json() for case in plan.cases}
    events.send(Planned(cases, plan.left_out, plan.required, found.hardware))
    if job.plan_only:
        events.send(Finished())
        return Exit.GREEN
    events.send(environment.describe())
    for case, reason in found.skips:
        for seed in job.seeds:
            skipped = to_result(case, seed, Verdict("skipped", Kind.PLATFORM, reason))
            events.send(skipped)
    if platform.name == "cpu" and any(case.mode in COMPILED_MODES for case in plan.cases):
        # Saves each rank two seconds. Elsewhere the import may open the driver.
        importlib.import_module("torch._inductor.compile_fx")
    gc.freeze()
    site = Site(job, platform, scratch)
    timed = any(case.sample.sequence == "timed" for case in plan.cases)
    lanes = 1 if timed else job.jobs or max(1, platform.lanes(len(os.sched_getaffinity(0))))
    code = max(
        _run_lanes(site, events, [b for b in found.batches if not b.fills_memory], lanes),
        _run_lanes(site, events, [b for b in found.batches if b.fills_memory], 1),
    )
    events.send(Finished())
    return code


def _run_lanes(site: Site, events: Events, batches: Sequence[Batch], count: int) -> Exit:
    claims = Path(tempfile.mkdtemp(dir=site.folder))
    lanes = [
        FORK.Process(target=Lane(site, events, index).main, args=(batches, claims))
        for index in range(min(count, len(batches)))
    ]
    try:
        for lane in lanes:
            lane.start()
        for lane in lanes:
            lane.join()
    finally:
        for lane in filter(FORK.Process.is_alive, lanes):
            lane.terminate()
        for lane in filter(FORK.Process.is_alive, lanes):
            lane.join(40)
    codes = {lane.exitcode for lane in lanes}
    if not codes <= set(Exit):
        raise InfrastructureError("a supervising process was killed, as when memory runs out")
    return Exit(max(filter(None, codes), default=0))
