"""Plans a job and starts its lanes."""

import gc
import importlib
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from bench import platforms
from bench.model.cases import COMPILED_MODES, DTYPES, Origin
from bench.model.errors import Exit, InfrastructureError
from bench.model.events import Finished, Planned
from bench.model.job import Job
from bench.model.results import Kind
from bench.planning import sharpness
from bench.planning.plan import named_ops
from bench.planning.workers import no_garbage_collection
from bench.runner.event_stream import EventStream
from bench.runner.nodes.joining import follow, lead
from bench.runner.nodes.membership import Cluster, Membership
from bench.runner.outcomes import Outcome, to_result
from bench.runner.processes import FORK
from bench.runner.supervisor import software
from bench.runner.supervisor.batches import Batch, Priority, spread
from bench.runner.supervisor.inspector import set_up
from bench.runner.supervisor.lane import Lane
from bench.runner.supervisor.node import introduce
from bench.runner.supervisor.rounds import further_rounds
from bench.runner.supervisor.workload import round_of, workload_of


def supervise(job: Job, events: EventStream, scratch: Path) -> Exit:
    if job.nodes == 1 or job.one_machine or job.plan_only:
        code = _run_job(job, None, events, scratch)
    else:
        membership = Membership.from_environment(job.nodes)
        own = introduce(job, membership.index, scratch)
        if membership.index:
            follow(own, membership, scratch)
            return Exit.GREEN
        with lead(own, membership, job.nodes, scratch) as cluster:
            code = _run_job(job, cluster, events, scratch)
    events.send(Finished())
    return code


def _run_job(job: Job, cluster: Cluster | None, events: EventStream, scratch: Path) -> Exit:
    if job.sharpness:
        return measure_sharpness(job, events, scratch)
    began = time.monotonic()
    with set_up(job, scratch) as (inspector, hardware), no_garbage_collection():
        workload = inspector.call(workload_of, job)
        cases = {case.id: case.to_json() for case in workload.plan.cases}
    plan, platform = workload.plan, platforms.of(hardware)
    notes = inspector.notes + plan.notes + (cluster.notes if cluster else [])
    events.send(Planned(cases, plan.left_out, plan.required, hardware, notes, plan.model_map))
    if job.plan_only:
        return Exit.GREEN
    events.send(software.describe())
    for measured in workload.sharpness:
        events.send(measured)
    for case, reason in workload.skips:
        for seed in job.seeds:
            events.send(to_result(case, seed, Outcome("skipped", Kind.PLATFORM, reason)))
    cpu_build = platform.name == "cpu" and not (torch.version.cuda or torch.version.hip)
    if cpu_build and any(case.mode in COMPILED_MODES for case in plan.cases):
        # Saves each rank two seconds. In another build of torch the import may open the driver.
        importlib.import_module("torch._inductor.compile_fx")
    gc.freeze()
    timed = any(case.timed for case in plan.cases)
    lanes = 1 if timed else job.jobs or max(1, platform.lanes(len(os.sched_getaffinity(0))))
    new_lane = partial(Lane, job, hardware, cluster, scratch, events, cases.keys())
    batches = spread(workload.batches, lanes) if platform.is_gpu else workload.batches
    code = _run_batches(new_lane, lanes, batches, scratch)
    drawn = [(case.op, case.provider) for case in plan.cases if case.origin == Origin.DRAWN]
    if job.budget and drawn and not job.only:
        subjects = list(dict.fromkeys(drawn))
        began = began if job.suites == ["explore"] else time.monotonic()
        for numbers in further_rounds(job, len(subjects), began):
            with set_up(job, scratch) as (inspector, _):
                batches = inspector.call(round_of, job, subjects, numbers)
            until_budget = partial(new_lane, unplanned_until=began + job.budget)
            code = max(code, _run_batches(until_budget, lanes, batches, scratch))
    return code


def _run_batches(
    new_lane: Callable[[int], Lane], lanes: int, batches: Sequence[Batch], scratch: Path
) -> Exit:
    parallel = [batch for batch in batches if batch.priority != Priority.FILLS_MEMORY]
    serial = [batch for batch in batches if batch.priority == Priority.FILLS_MEMORY]
    return max(
        _run_lanes(new_lane, lanes, parallel, scratch), _run_lanes(new_lane, 1, serial, scratch)
    )


def measure_sharpness(job: Job, events: EventStream, scratch: Path) -> Exit:
    with set_up(job, scratch) as (inspector, _):
        for op in inspector.call(named_ops, job):
            for dtype in job.dtypes or DTYPES:
                events.send(inspector.call(sharpness.measure, op, dtype))
    return Exit.GREEN


def _run_lanes(
    new_lane: Callable[[int], Lane], count: int, batches: Sequence[Batch], scratch: Path
) -> Exit:
    taken = Path(tempfile.mkdtemp(dir=scratch))
    lanes = [
        FORK.Process(target=new_lane(number).main, args=(batches, taken))
        for number in range(min(count, len(batches)))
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
