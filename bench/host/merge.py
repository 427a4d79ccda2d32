"""Puts shards and machines together, and notices what is missing."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from bench.host.runs import TargetRun
from bench.model.errors import UsageError

_COPIED = shutil.ignore_patterns(".*", "junit-*.xml", "report.html", "summary.md")


def by_target(runs: Iterable[TargetRun]) -> list[list[TargetRun]]:
    """Each list is one whole run, or the shards of one."""
    groups: defaultdict[tuple[str, Path | None], list[TargetRun]] = defaultdict(list)
    for run in {run.folder.resolve(): run for run in runs}.values():
        groups[run.target, None if run.environment.get("shard") else run.folder].append(run)
    return list(groups.values())


def _number(part: TargetRun) -> int:
    return int((part.environment.get("shard") or {}).get("number", 1))


def join(parts: Sequence[TargetRun]) -> TargetRun:
    """One run, whose problems name any shard that is missing or does not fit."""
    if not parts[0].environment.get("shard"):
        return parts[0]
    parts = sorted(parts, key=_number)
    lead = next((part for part in parts if part.planned), parts[0])
    _check_alike(parts)
    count = lead.environment["shard"]["count"]
    shards = {part.environment["shard"]["number"]: part for part in parts}
    problems = [f"shard {n}/{count} never reported" for n in range(1, count + 1) if n not in shards]
    problems += [f"shard {n}/{count}: {text}" for n, part in shards.items() for text in part.gaps()]
    if len({part.environment["shard"]["plan"] for part in parts if part.planned}) > 1:
        problems.append("the shards were cut from different plans, so cases may be missing")
    canaries = [part.environment["canary"] for part in parts if any(r.ran for r in part.results)]
    environment = deepcopy(lead.environment) | {
        "state": "failed" if problems else "finished",
        "problems": problems,
        "shard": None,
        "canary": min(canaries, key=lambda c: bool(c and c["caught"]), default=None),
        "external": parts[0].environment.get("external", []),
        "shards": {
            n: {key: part.environment.get(key) for key in ("hardware", "image", "slurm")}
            for n, part in shards.items()
        },
    }
    return TargetRun(
        lead.folder,
        environment,
        list(dict.fromkeys(case_id for part in parts for case_id in part.planned)),
        [result for part in parts for result in part.results],
        [result for part in parts for result in part.external],
    )


def _check_alike(parts: Sequence[TargetRun]) -> None:
    first = parts[0]
    for before, part in pairwise(parts):
        ours, theirs = before.environment["shard"], part.environment["shard"]
        if ours["number"] == theirs["number"]:
            raise UsageError(f"{before.folder} and {part.folder} are both shard {ours['number']}")
        if (ours["count"], first.seeds) != (theirs["count"], part.seeds):
            raise UsageError(f"{before.folder} and {part.folder} differ in shard count or seeds")


def copy_joined(groups: Sequence[Sequence[TargetRun]], out: Path) -> list[TargetRun]:
    """A run folder like any other. A target that two machines ran whole gets a number."""
    runs, seen = [join(parts) for parts in groups], Counter[str]()
    for number, run in enumerate(runs):
        seen[run.target] += 1
        name = run.target if seen[run.target] == 1 else f"{run.target}+{seen[run.target]}"
        if (out / name).exists():
            raise UsageError(f"{out / name} exists, and is never overwritten; use another --out")
        runs[number] = replace(
            run, folder=out / name, environment=run.environment | {"target": name, "merged": True}
        )
    for run, parts in zip(runs, groups, strict=True):
        # The first shard goes last, since its request is the one that names the external suites.
        for part in sorted(parts, key=_number, reverse=True):
            shutil.copytree(part.folder, run.folder, ignore=_COPIED, dirs_exist_ok=True)
        for result in run.everything:
            result.target = run.target
        if run.environment.get("shards"):
            (run.folder / "stopped.txt").unlink(missing_ok=True)  # It is among the problems now.
        run.save()
        run.save_plan()
        run.save_results()
    return runs
