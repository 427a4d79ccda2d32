"""The page's comparisons: skips, error against its bound, behaviour, speed against the ceiling."""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from bench.host.store.target_run import TargetRun
from bench.host.verdict.causes import headline
from bench.model.results import Result

MOST_DOTS = 60
MOST_VALUES = 4


@dataclass(frozen=True)
class Strip:
    """One kernel's timed cases on one target."""

    label: str
    dots: Sequence[Result]
    median: float
    best: Result


def skips(results: Sequence[Result]) -> list[list[Result]]:
    """By reason, the largest group first. Reasons that differ only in numbers are one."""
    groups = defaultdict(list)
    for result in results:
        if result.status == "skipped":
            groups[re.sub(r"\b\d+\b", "N", headline(result))].append(result)
    return sorted(groups.values(), key=len, reverse=True)


def left_out(runs: Sequence[TargetRun]) -> dict[tuple[str, str], list[str]]:
    """The providers that were not planned, by target and reason."""
    providers = defaultdict(list)
    for run in runs:
        planned = {case_id.split("/")[1] for case_id in run.planned}
        for each in run.record.left_out:
            name = f"{each.op}/{each.provider}" if each.provider in planned else each.provider
            providers[run.target, each.reason].append(name)
    return {key: list(dict.fromkeys(names)) for key, names in providers.items()}


def worst_errors(results: Sequence[Result]) -> dict[tuple[str, str], dict[str, Result]]:
    """By op and provider, then dtype: the passed case that came closest to its bound."""
    worst: defaultdict[tuple[str, str], dict[str, Result]] = defaultdict(dict)
    for result in results:
        if result.status == "passed" and result.error_share is not None:
            row = worst[result.op, result.provider]
            held = row.setdefault(result.dtype, result)
            if result.error_share > (held.error_share or 0):
                row[result.dtype] = result
    return dict(sorted(worst.items()))


def behaviour(results: Sequence[Result]) -> dict[str, dict[tuple[str, str], dict[str, str]]]:
    """By op, then target and provider: what the contract leaves open, and what was declared."""
    seen: defaultdict[tuple[str, str, str], defaultdict[str, Counter[str]]]
    seen = defaultdict(lambda: defaultdict(Counter))
    for result in results:
        if result.ran and (result.observed or result.departures):
            aspects = seen[result.op, result.target, result.provider]
            for name, value in result.observed.items():
                aspects[name][value] += 1
            for name, declared in result.departures.items():
                words = declared if isinstance(declared, list) else [declared]
                aspects[f"declares {name}"][", ".join(map(str, words))] += 1
    tables: defaultdict[str, dict[tuple[str, str], dict[str, str]]] = defaultdict(dict)
    for (op, target, provider), aspects in sorted(seen.items()):
        tables[op][target, provider] = {
            name: "; ".join(value for value, _ in values.most_common(MOST_VALUES))
            for name, values in aspects.items()
        }
    return tables


def strips(results: Sequence[Result]) -> list[Strip]:
    kernels = defaultdict(list)
    for result in results:
        if "share" in result.speed:
            kernels[result.target, result.op, result.provider, result.mode].append(result)
    found = []
    for (target, *kernel), timed in sorted(kernels.items()):
        timed.sort(key=lambda result: result.speed["share"], reverse=True)
        median = statistics.median(result.speed["share"] for result in timed)
        dots = timed[:: math.ceil(len(timed) / MOST_DOTS)]
        found.append(Strip(f"{target}: {'/'.join(kernel)}", dots, median, timed[0]))
    return found
