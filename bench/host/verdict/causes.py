"""Groups red results by their likely cause."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from bench.model.results import INFRASTRUCTURE_KINDS, Kind, Result

_VARYING = re.compile(r"(?<![\w.])/\S+|0x[0-9a-f]+|\b[0-9a-f]{12,}\b|\d+(?:[.,] ?\d+)*")
_CLUE = re.compile(r"; ((?:only (?!ranks? )|all of them |equals |exactly |the (?:exp|right))[^;]*)")
_EXTENT = re.compile(r"\d+ ?|(?<=column)s|(?<=row)s")
SLIGHT = 0.05
"""An error below this share of its row's largest value looks like rounding."""


def headline(result: Result) -> str:
    return result.message.partition("\n")[0]


def wording(result: Result) -> str:
    """An error's words, without what differs from one case or night to the next.

    A wrong answer has none: its words differ throughout.
    """
    if result.kind not in (*INFRASTRUCTURE_KINDS, Kind.EXCEPTION, Kind.CRASH, Kind.TEST_ERROR):
        return ""
    return _VARYING.sub("N", headline(result))[:120]


def gives_nan(result: Result) -> bool:
    return any(violation.nonfinite for violation in result.violations)


def cause_of(result: Result) -> tuple[object, ...]:
    """What two red results of one target have in common, on any night, if they share a cause."""
    subject = () if result.infrastructure else (result.op, result.provider)
    # Any fault makes NaN of an input that holds some.
    nan = gives_nan(result) and "-nonfinite" not in result.id
    # Such memory reads as NaN in one case, and as a huge number in the next.
    nan = nan or any("unwritten memory" in clue for clue in clues(result))
    return result.status, frozenset(result.kinds), result.known, *subject, wording(result), nan


def clues(result: Result) -> list[str]:
    """The patterns that the judge saw in a wrong output, such as "only the last column"."""
    return _CLUE.findall(headline(result)) if result.kind == Kind.WRONG_VALUE else []


def symptoms(result: Result) -> frozenset[str]:
    """How an answer is wrong, apart from what depends on its size."""
    if result.kind != Kind.WRONG_VALUE:
        return frozenset()
    outputs = (each.output for each in result.violations)
    return frozenset([*outputs, *(_EXTENT.sub("", clue) for clue in clues(result))])


def _picture(results: Sequence[Result]) -> tuple[frozenset[str], bool]:
    """The symptoms that most of these have, and whether their errors are slight."""
    counts = Counter(symptom for result in results for symptom in symptoms(result))
    errors = [each.error for result in results for each in result.violations if each.error]
    usual = frozenset(symptom for symptom, count in counts.items() if 2 * count > len(results))
    return usual, bool(errors) and statistics.median(errors) < SLIGHT


def by_cause(results: Iterable[Result]) -> list[list[Result]]:
    """Red results that most likely share one cause, the largest group first.

    One fault looks different at different shapes, so only whole targets are told apart by symptoms.
    """
    parts: defaultdict[tuple[object, str], list[Result]] = defaultdict(list)
    for result in results:
        if result.red or result.status == "xfailed":
            parts[cause_of(result), result.target].append(result)
    groups: defaultdict[object, list[Result]] = defaultdict(list)
    for (cause, _), part in parts.items():
        groups[cause, _picture(part)] += part
    return sorted(groups.values(), key=len, reverse=True)
