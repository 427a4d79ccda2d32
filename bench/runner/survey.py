"""Looks at the hardware and plans the run. This runs in the scout."""

import importlib.util
import json
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from bench import registry
from bench.inputs.payloads import is_past_int32
from bench.model.cases import Case
from bench.model.errors import InfrastructureError
from bench.model.job import Job
from bench.ops import OPS
from bench.planning.named import case_named
from bench.planning.plan import Plan, make_plan, promised_devices
from bench.platforms import Hardware, Platform, current
from bench.registry import PROVIDERS, Provider
from bench.runner.batches import Batch, make_batches
from bench.runner.state import ProcessState

PAST_INT32_BYTES = 60 << 30


@dataclass(frozen=True)
class Survey:
    hardware: Hardware
    plan: Plan
    batches: list[Batch]
    skips: list[tuple[Case, str]]


def survey(job: Job) -> Survey:
    platform = current()

    def absence(provider: Provider) -> str | None:
        missing = (name for name in provider.libraries if not importlib.util.find_spec(name))
        return provider.foreign_to(platform.name) or next(
            (f"{n} is not installed" for n in missing), None
        )

    if job.plan_only and job.platform != "auto":
        hardware = Hardware(platform.name, "", job.arch, promised_devices(job))
    else:
        hardware = platform.inspect()
    platform.hardware = hardware
    registry.load(job.plugins, job.selftest, ProcessState().forgetting)
    job = replace(job, platform=platform.name)
    job.share_devices &= platform.can_share_devices
    listed, seeds = _read_listing(Path(job.only)) if job.only else ([], {})
    if listed:
        job = replace(job, cases=[], shape="", params=[], shard="")
    plan = make_plan(replace(job, arch=hardware.arch), hardware.devices, absence, listed)
    if job.plan_only:
        return Survey(hardware, plan, [], [])
    _check_hardware(job, hardware, max((case.world_size for case in plan.cases), default=0))
    reasons = [(case, _cannot_run(case, platform)) for case in job.share(plan.cases)]
    runnable = [case for case, reason in reasons if not reason]
    skips = [(case, reason) for case, reason in reasons if reason]
    return Survey(hardware, plan, make_batches(runnable, job, seeds), skips)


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
    needed = max(promised_devices(job), 0 if job.share_devices else ranks)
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
