"""Groups red results by their likely cause."""

import re
from collections.abc import Iterable

from bench.model.results import INFRASTRUCTURE_KINDS, Kind, Result

_VARYING = re.compile(r"(?<![\w.])/\S+|0x[0-9a-f]+|\b[0-9a-f]{12,}\b|\d+(?:[.,] ?\d+)*")


def headline(result: Result) -> str:
    return result.message.partition("\n")[0]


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
