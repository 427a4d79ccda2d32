"""The page's comparisons: skips, error against its bound, behaviour, speed against the ceiling."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from bench.host.store.target_run import TargetRun
from bench.host.verdict.causes import headline
from bench.model.results import Result
from bench.model.words import first_few

MOST_BARS, MOST_BARS_OF_A_KERNEL = 3000, 24
MOST_VALUES = 4


@dataclass(frozen=True)
class TimedKernel:
    target: str
    name: str
    cases: Sequence[Result]
    """The slowest first, by their share of the ceiling."""
    median: float
    bars: int
    """How many of them the chart has room for."""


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
    nearest = {key: max(r.error_share or 0 for r in row.values()) for key, row in worst.items()}
    return {key: worst[key] for key in sorted(worst, key=lambda key: (-nearest[key], key))}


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
            name: _commonest(values) for name, values in aspects.items()
        }
    return tables


def _commonest(values: Counter[str]) -> str:
    return "; ".join(first_few([value for value, _ in values.most_common()], MOST_VALUES))


def timed_kernels(results: Sequence[Result]) -> list[TimedKernel]:
    """Those with the slowest case first."""
    cases = defaultdict(list)
    for result in sorted((r for r in results if "share" in r.speed), key=_share):
        cases[result.target, result.kernel].append(result)
    most = min(max(MOST_BARS // (len(cases) or 1), 1), MOST_BARS_OF_A_KERNEL)
    return [
        TimedKernel(target, name, timed, statistics.median(map(_share, timed)), most)
        for (target, name), timed in cases.items()
    ]


def _share(result: Result) -> float:
    return result.speed["share"]
