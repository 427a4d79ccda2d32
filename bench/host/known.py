"""Known failures: which red results are expected, and which entries have gone stale."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import translate
from functools import cached_property

from bench.model.results import Result


def wildcard(pattern: str) -> re.Pattern[str]:
    """Only `*` and `?` are special, since the names of pytest's tests hold brackets."""
    return re.compile(translate(pattern.replace("[", "[[]")))


@dataclass(frozen=True)
class Known:
    case: str
    kind: str
    reason: str
    message: str = ""
    expires: str = ""
    """The last day on which it applies, in ISO form."""

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return wildcard(self.case)

    def describes(self, result: Result) -> bool:
        return result.kind == self.kind and self.message in result.message


class KnownFailures:
    def __init__(self, entries: Sequence[Known], today: str) -> None:
        self._entries, self._today = entries, today
        self._by_op: defaultdict[str, list[Known]] = defaultdict(list)
        for entry in entries:
            self._by_op[entry.case.partition("/")[0]].append(entry)

    def _naming(self, result: Result) -> list[Known]:
        return [entry for entry in self._by_op[result.op] if entry.pattern.match(result.id)]

    def _expired(self, entry: Known) -> bool:
        return bool(entry.expires) and entry.expires < self._today

    def excuse(self, result: Result) -> None:
        """Make the result xfailed if an entry in force describes it."""
        if result.red and not result.infrastructure:
            for entry in self._naming(result):
                if entry.describes(result) and not self._expired(entry):
                    result.status, result.known = "xfailed", entry.reason
                    return

    def review(self, results: Iterable[Result], whole: bool) -> list[str]:
        """Unless the results are a `whole` run, an entry's cases may be elsewhere."""
        seen: defaultdict[Known, Counter[str]] = defaultdict(Counter)
        for result in results:
            for entry in self._naming(result) if result.ran else ():
                differs = result.red and not entry.describes(result)
                seen[entry]["differs" if differs else result.status] += 1
        return [
            f"the known failure {entry.case} ({entry.reason}) {remark}"
            for entry in self._entries
            for remark in self._remarks(entry, seen[entry], whole)
        ]

    def _remarks(self, entry: Known, seen: Counter[str], whole: bool) -> Iterator[str]:
        if self._expired(entry):
            yield f"expired on {entry.expires}, and excuses nothing"
        if whole and not seen:
            yield "matches nothing that ran"
        if seen["differs"]:
            yield f"now fails differently in {seen['differs']} of {seen.total()}, which stay red"
        if seen["passed"]:
            advice = "remove it" if whole and seen["passed"] == seen.total() else "narrow it"
            yield f"now passes in {seen['passed']} of {seen.total()}: {advice}"
