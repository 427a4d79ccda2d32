"""Turns a job into what there is to do on this hardware. This runs in the inspector."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from bench import platforms
from bench.model.cases import Case
from bench.model.errors import InfrastructureError
from bench.model.events import Sharpness
from bench.model.job import Job
from bench.model.stack import Hardware
from bench.planning.named import case_named
from bench.planning.plan import Plan, further_draws, make_plan, promised_devices
from bench.planning.sharpness import of_plug_in_ops
from bench.planning.workers import usual_workers
from bench.runner.launch.console import check_debugging
from bench.runner.supervisor.batches import Batch, make_batches
from bench.runner.supervisor.obstacles import case_obstacle, provider_obstacle


@dataclass(frozen=True)
class Workload:
    plan: Plan
    batches: list[Batch]
    skips: list[tuple[Case, str]]
    """The cases that cannot run here, each with the reason."""
    sharpness: list[Sharpness] = field(default_factory=list)


def _on_this_hardware(job: Job) -> Job:
    platform = platforms.current()
    shares = job.share_devices and platform.can_share_devices
    return replace(job, platform=platform.name, share_devices=shares)


def workload_of(job: Job) -> Workload:
    job, hardware = _on_this_hardware(job), platforms.current().hardware
    listed, seeds = _read_listing(Path(job.only)) if job.only else ([], {})
    if listed:
        job = replace(job, cases=[], shape="", params=[], shard="")
    as_found = replace(job, arch=hardware.arch)
    plan = make_plan(as_found, hardware.devices, provider_obstacle, listed, usual_workers())
    if job.plan_only:
        return Workload(plan, [], [])
    ranks = max((case.world_size for case in plan.cases), default=0)
    _check_hardware(job, hardware, ranks)
    if job.debug and ranks:
        check_debugging(job, ranks)
    obstacles = [(case, case_obstacle(case)) for case in job.share(plan.cases)]
    runnable = (case for case, obstacle in obstacles if not obstacle)
    seeded = ((case, seed) for case in runnable for seed in seeds.get(case.id, job.seeds))
    skips = [(case, obstacle) for case, obstacle in obstacles if obstacle]
    # Whoever names the inputs is at work on a kernel, and waits for the verdict.
    sharpness = [] if listed or job.cases or job.shape else of_plug_in_ops(plan.cases)
    return Workload(plan, make_batches(seeded, plan.stop_at_first_red), skips, sharpness)


def round_of(job: Job, subjects: Sequence[tuple[str, str]], numbers: range) -> list[Batch]:
    """Further draws, which are in no plan until a lane comes to them."""
    hardware = platforms.current().hardware
    job = replace(_on_this_hardware(job), arch=hardware.arch)
    index, shards = job.part
    own = range(numbers.start * shards + index - 1, numbers.stop * shards, shards)
    cases = further_draws(job, subjects, own, hardware.devices)
    return make_batches(((c, job.seed) for c in cases if not case_obstacle(c)), False)


def _read_listing(path: Path) -> tuple[list[Case], dict[str, list[int]]]:
    """The cases, and the seeds of each."""
    cases, seeds = {}, defaultdict(list)
    for line in map(json.loads, path.read_bytes().splitlines()):
        if line["id"] not in cases:
            stored = line.get("case")
            cases[line["id"]] = Case.from_json(stored) if stored else case_named(line["id"])
        seeds[cases[line["id"]].id].append(line["seed"])
    return list(cases.values()), dict(seeds)


def _check_hardware(job: Job, hardware: Hardware, ranks: int) -> None:
    if job.arch and job.arch != hardware.arch:
        raise InfrastructureError(f"the target asks for {job.arch}, but this is {hardware.arch}")
    if hardware.platform in ("cpu", "xla-cpu"):
        return
    needed = max(promised_devices(job), 0 if job.share_devices else -(-ranks // job.nodes))
    if hardware.devices < needed:
        raise InfrastructureError(f"{needed} devices are needed, but torch sees {hardware.devices}")
