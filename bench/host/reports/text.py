"""Text from the code under test, made safe to show, and the counts that every report shares."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import get_args

from bench.host.store.target_run import TargetRun
from bench.host.verdict import outcome
from bench.model.errors import Exit
from bench.model.results import Result, Status
from bench.model.words import counted

UNITS = {"gb_s": "GB/s", "tflop_s": "TFLOP/s", "bus_gb_s": "GB/s (bus)"}
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Spell out what XML forbids and what a terminal would obey."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def shortened(text: str, most: int = 300) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def moment(started: str) -> str:
    return f"{started[:16].replace('T', ' ')} UTC"


def percent(share: float) -> str:
    """It reads 0% or 100% only if it is."""
    if share in (0, 1) or not math.isfinite(share):
        return f"{share:.0%}"
    gap = min(abs(share), abs(1 - share))
    decimals = 0 if gap >= 0.05 else 1 if gap >= 0.001 else 2
    if gap < 0.0001:
        return "<0.01%" if share < 0.5 else ">99.99%" if share < 1 else ">100%"
    return f"{share:.{decimals}%}"


def headlines(runs: Sequence[TargetRun]) -> list[tuple[str, str]]:
    """Each verdict that some target has, but for green beside another, with its extent."""
    codes = Counter(map(outcome.exit_code, runs))
    results = [result for run in runs for result in run.everything]
    red = [result for result in results if result.red and result.ran]
    targets = counted(len({result.target for result in red}), "target")
    found = [("red", f"{counted(len(red), 'case')} failed on {targets}")] if red else []
    for code, words in ((Exit.INFRASTRUCTURE, "not fully checked"), (Exit.USAGE, "refused")):
        if codes[code]:
            found.append((code.name.lower(), f"{counted(codes[code], 'target')} {words}"))
    return found or [("green", tally(results))]


def models_affected(results: Iterable[Result]) -> str:
    """Such as "qwen3-8b (tp 1, 2)". Empty unless a served model makes one of these calls."""
    degrees = defaultdict(set)
    for result in results:
        for name, each in result.models.items():
            degrees[name].update(each)
    return ", ".join(
        f"{name} (tp {', '.join(map(str, sorted(degrees[name])))})" for name in sorted(degrees)
    )


def message_of(result: Result) -> str:
    return result.message.removesuffix(f"\nrerun: {result.rerun}")


def rate(result: Result) -> str:
    speed = result.speed
    rates = (f"{speed[k]:g} of {speed['ceiling']:g} {UNITS[k]}" for k in UNITS if k in speed)
    return next(rates, "")


def tally(results: Iterable[Result]) -> str:
    counts = Counter(result.status for result in results)
    words = [
        counted(counts[status], status) if status == "error" else f"{counts[status]:,} {status}"
        for status in get_args(Status)
        if counts[status]
    ]
    return ", ".join(words) or "nothing ran"
