"""Looks at the hardware and plans the run, in a child: plug-ins and drivers may open a device."""

import importlib.util
import traceback
from collections import defaultdict
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path

from bench import registry
from bench.cases import Case
from bench.errors import BenchError, InfrastructureError, UsageError
from bench.job import Job
from bench.ops import OPS
from bench.platforms import Hardware, Platform
from bench.probes.coverage import is_past_int32
from bench.registry import PROVIDERS, Provider
from bench.runner.batches import Batch, make_batches
from bench.runner.processes import FORK, Worker
from bench.suites import Plan, make_plan

DEADLINE = 1200
"""A plug-in may build an extension when it is imported."""
PAST_INT32_BYTES = 60 << 30


@dataclass(frozen=True)
class Survey:
    hardware: Hardware
    plan: Plan
    batches: list[Batch]
    skips: list[tuple[Case, str]]


def scout(job: Job, platform: Platform, folder: Path) -> Survey:
    ours, theirs = FORK.Pipe()
    worker = Worker(folder / "scout.log", lambda: _report(job, platform, theirs))
    theirs.close()
    error = UsageError if job.plugins else InfrastructureError
    work = "loading the plug-ins" if job.plugins else "looking at the devices"
    try:
        if not ours.poll(DEADLINE):
            raise error(f"{work} took over {DEADLINE} s\n{worker.output()}")
        answer: Survey | BenchError = ours.recv()
    except EOFError:
        raise error(f"while {work}, the process {worker.ending()}\n{worker.output()}") from None
    finally:
        worker.close()
    if isinstance(answer, BenchError):
        raise answer
    return answer


def _report(job: Job, platform: Platform, supervisor: Connection) -> None:
    try:
        supervisor.send(survey(job, platform))
    except BenchError as error:
        supervisor.send(error)
    except Exception:
        supervisor.send(InfrastructureError(traceback.format_exc()))


def survey(job: Job, platform: Platform) -> Survey:
    def absence(provider: Provider) -> str | None:
        missing = (name for name in provider.libraries if not importlib.util.find_spec(name))
        return provider.foreign_to(platform.name) or next(
            (f"{n} is not installed" for n in missing), None
        )

    if job.plan_only and job.platform != "auto":
        hardware = Hardware(platform.name, "", job.arch, job.devices or 1)
    else:
        hardware = platform.inspect()
    platform.hardware = hardware
    registry.load(job.plugins, job.selftest)
    job = replace(job, platform=platform.name)
    job.share_devices &= platform.can_share_devices
    seeds = _listed_seeds(Path(job.only)) if job.only else {}
    if seeds:
        job = replace(job, cases=list(seeds), shard="")
    plan = make_plan(job, hardware.devices, absence)
    if job.plan_only:
        return Survey(hardware, plan, [], [])
    _check_hardware(job, hardware, max((case.world_size for case in plan.cases), default=0))
    reasons = [(case, _cannot_run(case, platform)) for case in job.share(plan.cases)]
    runnable = [case for case, reason in reasons if not reason]
    skips = [(case, reason) for case, reason in reasons if reason]
    return Survey(hardware, plan, make_batches(runnable, job, seeds), skips)


def _listed_seeds(path: Path) -> dict[str, list[int]]:
    seeds = defaultdict(list)
    for case_id, seed in map(str.split, path.read_text().splitlines()):
        seeds[case_id].append(int(seed))
    return dict(seeds)


def _check_hardware(job: Job, hardware: Hardware, ranks: int) -> None:
    if job.arch and job.arch != hardware.arch:
        raise InfrastructureError(f"the target asks for {job.arch}, but this is {hardware.arch}")
    if hardware.platform in ("cpu", "xla-cpu"):
        return
    needed = max(job.devices or 1, 0 if job.share_devices else ranks)
    if hardware.devices < needed:
        raise InfrastructureError(f"{needed} devices are needed, but torch sees {hardware.devices}")


def _cannot_run(case: Case, platform: Platform) -> str | None:
    op, hardware = OPS[case.op], platform.hardware
    if is_past_int32(op, case.sample):
        if not platform.has_graphs:
            return "more than 2^31 elements need a GPU"
        sharers = -(-case.world_size // hardware.devices)
        if hardware.memory_bytes < max(PAST_INT32_BYTES, sharers * PAST_INT32_BYTES // 2):
            return "more than 2^31 elements need 60 GiB of device memory"
    return platform.cannot_run(case, PROVIDERS[case.op, case.provider])
