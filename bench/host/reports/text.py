"""Text from the code under test, made safe to show, and the counts that every report shares."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import get_args

from bench.model.results import INFRASTRUCTURE_KINDS, Kind, Result, Status

UNITS = {"gb_s": "GB/s", "tflop_s": "TFLOP/s", "bus_gb_s": "GB/s (bus)"}
_VARYING = re.compile(r"(?<![\w.])/\S+|0x[0-9a-f]+|\b[0-9a-f]{12,}\b|\d+(?:[.,] ?\d+)*")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Spell out what XML forbids and what a terminal would obey."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def headline(result: Result) -> str:
    return result.message.partition("\n")[0]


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


def wording(result: Result) -> str:
    """An error's words, without what differs from one case or night to the next.

    A wrong answer has none: its words differ throughout.
    """
    if result.kind not in (*INFRASTRUCTURE_KINDS, Kind.EXCEPTION, Kind.CRASH, Kind.TEST_ERROR):
        return ""
    return _VARYING.sub("N", headline(result))[:120]


def by_cause(results: Iterable[Result]) -> list[list[Result]]:
    """Red results that most likely share one cause, the largest group first."""
    groups: dict[tuple[object, ...], list[Result]] = {}
    for result in results:
        if result.red or result.status == "xfailed":
            subject = () if result.infrastructure else (result.op, result.provider)
            cause = (
                result.status,
                frozenset(result.kinds),
                result.known,
                *subject,
                wording(result),
            )
            groups.setdefault(cause, []).append(result)
    return sorted(groups.values(), key=len, reverse=True)
