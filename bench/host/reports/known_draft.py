"""`bench known`: entries that excuse a run's red results, and as little else as can be said."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from decimal import ROUND_CEILING, Context
from typing import Any

import yaml

from bench.host.known.entries import NEVER_EXPECTED
from bench.host.known.selectors import selectors
from bench.host.known.traits import When, wildcard
from bench.host.store.target_run import TargetRun
from bench.model.results import SOUGHT_ONCE, Kind, Result, Violation

MARGIN = 3
"""Other seeds give other errors. A fault that grows by more than this is news."""
GROSS, GARBAGE = 0.1, 1e6
"""Of errors. Memory that was never written reads as NaN in one case, and as 1e36 in the next."""
_WORDED = (Kind.EXCEPTION, Kind.CRASH, Kind.TEST_ERROR, Kind.TEST_FAILURE, Kind.ILLEGAL_ACCESS)
_NUMBER_OR_PATH = re.compile(r"(?<![\w.])/\S+|0x[0-9a-f]+|(?<![A-Za-z\d])\d+|\[redacted\]")
_PACKAGES = {
    "aiter": "amd-aiter",
    "flashinfer": "flashinfer-python",
    "sglang": "sglang-kernel",
    "xla": "torch-xla",
}
_PYTORCH_OWN = ("symm_mem", "async_tp")

Entry = dict[str, Any]
Occurrence = tuple[Result, Violation]
Symptom = tuple[str, str, Kind, str, str]
"""The op and the provider, and a violation's kind, output and words."""


def draft(runs: Sequence[TargetRun]) -> str:
    """A file of known failures, with a comment on what no entry can excuse."""
    entries: dict[str, Entry] = {}
    for run in runs:
        for entry in _entries(run):
            targets = entries.setdefault(repr(entry), entry | {"targets": []})["targets"]
            targets += {run.target.partition("+")[0]} - set(targets)
    text = yaml.safe_dump(
        {"known_failures": list(entries.values())},
        sort_keys=False,
        default_flow_style=None,
        width=100,
    )
    left = sum(r.red and not _can_be_expected(r) for run in runs for r in run.everything)
    remark = (
        f"# Not listed, since they stand for work not done: {left} of the results.\n"
        if left
        else ""
    )
    return f"# Give each entry its real reason, or mend the fault.\n{remark}{text}".rstrip()


def _can_be_expected(result: Result) -> bool:
    return result.red and not NEVER_EXPECTED.intersection(result.kinds)


def _entries(run: TargetRun) -> Iterator[Entry]:
    causes: defaultdict[tuple[Symptom, int], list[Occurrence]] = defaultdict(list)
    ran: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for result in run.everything:
        if result.ran:
            ran[result.op, result.provider].add(result.id)
        for each in result.violations if _can_be_expected(result) else ():
            symptom = (result.op, result.provider, each.kind, each.output, _steady_words(each))
            causes[symptom, _grade(each)].append((result, each))
    for (symptom, grade), occurrences in causes.items():
        result = occurrences[0][0]
        red = {each.id for each, _ in occurrences}
        # A case that is excused for worse may be selected too, which allows a simpler rule.
        worse = {
            each.id
            for (its_symptom, its_grade), others in causes.items()
            if its_symptom == symptom and its_grade > grade
            for each, _ in others
        }
        chosen: Iterable[tuple[str, Entry]] = [(f"{result.op}/{result.provider}/*", {})]
        if occurrences[0][1].kind not in SOUGHT_ONCE:
            chosen = selectors(red, ran[result.op, result.provider] - red - worse)
        for pattern, when in chosen:
            own = [o for o in occurrences if _selects(pattern, when, o[0].id)]
            entry = {"case": pattern, "when": when, **_description(own)}
            entry |= {"versions": _versions(result.provider, run), "reason": _reason(own)}
            yield {key: value for key, value in entry.items() if value not in (None, "", {})}


def _grade(violation: Violation) -> int:
    """A rounding, a gross error and garbage are three faults, and must not share a limit."""
    error = math.inf if violation.nonfinite else violation.error or 0
    return (error > GROSS) + (error > GARBAGE)


def _steady_words(violation: Violation) -> str:
    """The start of an error's message, up to where cases begin to differ."""
    if violation.kind not in _WORDED:
        return ""
    line = re.sub(r"^rank \d+: ", "", violation.message.partition("\n")[0])[:100]
    pieces = _NUMBER_OR_PATH.split(line)
    return (pieces[0] if len(pieces[0]) >= 12 else max(pieces, key=len)).strip()


def _description(occurrences: Sequence[Occurrence]) -> Entry:
    violations = [violation for _, violation in occurrences]
    first = violations[0]
    entry: Entry = {"kind": str(first.kind), "message": _steady_words(first)}
    if first.kind == Kind.WRONG_VALUE:
        nonfinite = any(each.nonfinite for each in violations)
        entry |= {"output": first.output, "nonfinite": nonfinite or None}
        if first.wrong_share is not None:
            if not nonfinite:  # No finite error is grosser than a NaN.
                entry["max_error"] = _limit(max(each.error or 0 for each in violations))
            entry["max_wrong"] = min(
                _rounded_up(MARGIN * max(each.wrong_share or 0 for each in violations)), 1
            )
    return entry


def _limit(error: float) -> float:
    """An error below 1 gets a limit below 1, which is the error of an output of zeros."""
    return _rounded_up(min(MARGIN * error, (1 + error) / 2) if error < 1 else MARGIN * error)


def _rounded_up(number: float) -> float:
    return float(Context(prec=2, rounding=ROUND_CEILING).create_decimal(repr(min(number, 1e308))))


def _versions(provider: str, run: TargetRun) -> dict[str, str]:
    """A release of the library may mend the fault, or change it."""
    family = provider.partition(".")[0]
    name = "torch" if family in _PYTORCH_OWN else _PACKAGES.get(family, family)
    version = run.record.packages.get(name, "").partition("+")[0]
    return {name: f"=={version}"} if re.fullmatch(r"\d+(\.\d+)*(\.?[a-z]+\d+)*", version) else {}


def _reason(occurrences: Sequence[Occurrence]) -> str:
    result, violation = occurrences[0]
    return f"not yet understood: {violation.kind} in {result.op}/{result.provider}"


def _selects(pattern: str, when: Entry, case_id: str) -> bool:
    return bool(wildcard(pattern).match(case_id)) and When.of(when).holds(case_id)
