"""Every result, as data for the script, and the selections of them that the page links to."""

import json
from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from bench.host.reports.grid import EXTERNAL
from bench.host.reports.page.addresses import address, short_digest
from bench.host.reports.page.cases import CaseNotes, timing
from bench.host.reports.pictures import drawings
from bench.host.reports.text import message_of, printable
from bench.host.store.target_run import TargetRun
from bench.model.results import Result

UNREPORTED, GONE = "unreported", "gone"
URGENCY = ("failed", "error", UNREPORTED, "xfailed", "skipped", "passed")
ID_MARK = "\0"
"""Stands for the case's id in a command. No printable text holds it."""

T = TypeVar("T", bound=Hashable)


class Numbering(dict[T, int], Generic[T]):
    """Gives each distinct value a number, which keeps 100,000 rows small."""

    def __missing__(self, value: T) -> int:
        self[value] = len(self)
        return self[value]


def embedded(data: object) -> str:
    """JSON that cannot end the script element that holds it."""
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


class Row(NamedTuple):
    target: str
    id: str
    seed: int | None
    status: str
    result: Result | None = None


class ResultTable:
    def __init__(self, runs: Sequence[TargetRun], notes: CaseNotes) -> None:
        rows = [Row(r.target, r.id, r.seed, r.status, r) for run in runs for r in run.everything]
        rows += [Row(run.target, *each, UNREPORTED) for run in runs for each in run.unreported()]
        self._rows = sorted(rows, key=lambda row: URGENCY.index(row.status))
        self._listed, self._notes = len(rows), notes
        self._of_result = {id(row.result): number for number, row in enumerate(self._rows)}
        self._of_case: dict[tuple[str, str], int] = {}
        for number, row in enumerate(self._rows):
            self._of_case.setdefault((row.target, row.id), number)
        self._selections: dict[str, tuple[str, list[int]]] = {}

    def row_of(self, target: str, case: str) -> int:
        """Of its worst seed. A case that this run lacks gets a row that only links lead to."""
        if (target, case) not in self._of_case:
            self._of_case[target, case] = len(self._rows)
            self._rows.append(Row(target, case, None, GONE))
        return self._of_case[target, case]

    def select(self, label: str, results: Iterable[Result]) -> str:
        """The address of just these results, in this order."""
        return self._selection(label, [self._of_result[id(result)] for result in results])

    def select_groups(self, label: str, groups: Iterable[Iterable[Result]]) -> str:
        return self.select(label, (result for group in groups for result in group))

    def select_cases(self, label: str, target: str, cases: Iterable[str]) -> str:
        return self._selection(label, [self.row_of(target, case) for case in cases])

    def case(self, target: str, case: str) -> str:
        self.row_of(target, case)
        return address("case", target=target, id=case)

    def _selection(self, label: str, rows: list[int]) -> str:
        key, selection = short_digest(label), (printable(label), rows)
        while self._selections.setdefault(key, selection) != selection:
            key = short_digest(key)
        return address("results", only=key)

    def blocks(self) -> dict[str, str]:
        """Once all links are made. The script reads `details` only to open a case or to search."""
        words, texts, details = Numbering[str](), Numbering[str](), Numbering[Hashable]()
        rows = []
        for target, case, seed, status, result in self._rows:
            stem, _, name = case.rpartition("/")
            first, *lines = (message_of(result) if result else "").split("\n")
            if result:
                dtype, provider = result.dtype or EXTERNAL, result.provider
                kinds = [*(result.kinds or [result.kind]), *(["flaky"] if result.flaky else [])]
                first = first or timing(result)
            else:
                provider, dtype, kinds = *f"{case}//".split("/")[1:3], []
            shown = (target, dtype, provider, status, stem, name, ", ".join(kinds), first)
            detail = details[self._detail(result, lines, texts)]
            rows.append([*map(words.__getitem__, shown), seed, len(lines), detail])
        table = {
            "words": list(map(printable, words)),
            "columns": list(zip(*rows, strict=True)),
            "listed": self._listed,
            "selections": self._selections,
        }
        workplaces = {printable(k): printable(v) for k, v in self._notes.workplaces.items()}
        rest = {"texts": list(texts), "details": list(details), "workplaces": workplaces}
        return {"table": embedded(table), "details": embedded(rest)}

    def _detail(self, result: Result | None, lines: list[str], texts: Numbering[str]) -> Hashable:
        """The message's further lines, the facts, the commands and the pictures."""
        if not result:
            return (), (), (), ()
        facts = ((texts[name], texts[printable(text)]) for name, text in self._notes.facts(result))
        commands = (
            (texts[name], texts[printable(line).replace(printable(result.id), ID_MARK)])
            for name, line in self._notes.commands(result)
        )
        further = tuple(texts[printable(line)] for line in lines)
        return further, tuple(facts), tuple(commands), drawings(result)
