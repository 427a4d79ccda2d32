"""Lists both sides' checks, and gives each campaign its rounds."""

import json
import pickle
import runpy
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from bench.model.cases import Case
from bench.model.job import Job
from bench.runner.rank.large_trial import is_large
from bench.runner.supervisor.inspector import set_up
from benchmarks.mutation.bench_side import BenchSide, planned_cases
from benchmarks.mutation.campaign import Campaign, Round, shuffled
from benchmarks.mutation.kernels import Kernel
from benchmarks.mutation.ledger import Ledger
from benchmarks.mutation.library_side import LibrarySide, collected_tests
from benchmarks.mutation.preload import preload
from benchmarks.mutation.rules import Mutant
from benchmarks.mutation.workers import Task, Workers

AITER_ON_NVIDIA = Path(__file__).parents[2] / "scripts" / "aiter-on-nvidia" / "plugin.py"
FIRST_CASES, MORE_CASES, FIRST_TESTS = 64, 256, 16


@dataclass(frozen=True)
class Settings:
    out: Path
    roots: Mapping[str, Path]
    """Each library's source, by its name."""
    suite: str
    most_checks: int | None
    jobs: int
    deadline: float


def bench_rounds(
    cases: Sequence[Case], mutants: Sequence[Mutant], labelled: Collection[str]
) -> list[Round]:
    """Mutants that are labelled equivalent get only the first, which may still refute the label."""
    ids, others = [case.id for case in cases], [m for m in mutants if m.id not in labelled]
    large = [case.id for case in cases if is_large(case)]
    rounds = [
        Round(0, ids[:FIRST_CASES], mutants),
        Round(1, large, [mutant for mutant in others if mutant.how == "int32"]),
    ]
    depths = [MORE_CASES << step for step in range((len(ids) // MORE_CASES).bit_length() + 1)]
    return rounds + [Round(1 + step, ids[:depth], others) for step, depth in enumerate(depths)]


def library_rounds(tests: Sequence[str], mutants: Sequence[Mutant]) -> list[Round]:
    """A few for every mutant first, in case time runs out. The last repeats what was unsettled."""
    return [Round(0, tests[:FIRST_TESTS], mutants), *(Round(n, tests, mutants) for n in (2, 3))]


def _in_forks(workers: Workers, calls: Mapping[str, Callable[[], Any]]) -> dict[str, Any]:
    """The results of the calls that did not fail."""

    def call(name: str, _: Path) -> None:
        (workers.scratch / name).write_bytes(pickle.dumps(calls[name]()))

    workers.run([iter([[Task(f"listing {name}", partial(call, name)) for name in calls]])])
    files = {name: workers.scratch / name for name in calls}
    return {name: pickle.loads(file.read_bytes()) for name, file in files.items() if file.exists()}


def run(
    kernels: Sequence[Kernel],
    mutants: Sequence[Mutant],
    labelled: Collection[str],
    settings: Settings,
    scratch: Path,
) -> None:
    began = time.monotonic()
    ledger, variants = Ledger(settings.out / "checks.jsonl"), settings.out / "variants"
    variants.mkdir(exist_ok=True)
    workers = Workers(settings.jobs, scratch)
    with set_up(Job(platform="cuda"), scratch) as (_, hardware):
        runpy.run_path(str(AITER_ON_NVIDIA))
    preload(kernels, settings.roots, hardware.arch, workers)
    calls: dict[str, Callable[[], Any]] = {}
    for kernel in kernels:
        root = settings.roots[kernel.library]
        calls[f"{kernel.name} bench"] = partial(planned_cases, kernel, settings.suite, hardware)
        calls[f"{kernel.name} library"] = partial(collected_tests, kernel, root)
    listed = _in_forks(workers, calls)
    print(f"Ready after {time.monotonic() - began:.0f} s on {hardware.name}.", file=sys.stderr)

    scripts, plans = [], settings.out / "plans.json"
    planned = json.loads(plans.read_text()) if plans.exists() else {}
    for kernel in kernels:
        own = [mutant for mutant in mutants if mutant.kernel == kernel.name]
        cases, tests = (listed.get(f"{kernel.name} {side}", []) for side in ("bench", "library"))
        planned[kernel.name] = {"bench": [case.id for case in cases], "library": tests}
        cases, tests = cases[: settings.most_checks], shuffled(tests)[: settings.most_checks]
        campaign = partial(
            Campaign, kernel, mutants=own, ledger=ledger, variants=variants, arch=hardware.arch
        )
        bench = campaign(
            "bench", planned[kernel.name]["bench"], open_side=partial(BenchSide, cases, hardware)
        )
        root = settings.roots[kernel.library]
        library = campaign("library", tests, open_side=partial(LibrarySide, kernel, root))
        scripts += [
            bench.script(bench_rounds(cases, own, labelled)),
            library.script(library_rounds(tests, own)),
        ]
    plans.write_text(json.dumps(planned))
    replace(workers, deadline=settings.deadline, after_task=ledger.read).run(scripts)
    print(f"Ended after {time.monotonic() - began:.0f} s.", file=sys.stderr)
