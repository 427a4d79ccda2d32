"""Finds the departures that, if declared, would make a wrong output right."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bench.model.cases import Case
from bench.model.departures import Departures
from bench.model.results import Kind
from bench.ops import OPS
from bench.runner.outcomes import Outcome
from bench.runner.rank.judging.judge import Judge
from bench.runner.rank.judging.records import Record

EXPLICABLE = (Kind.WRONG_VALUE, Kind.WRONG_DTYPE, Kind.WRONG_STRIDES)


def advice(changes: Sequence[Mapping[str, Any]]) -> str:
    declarations = " or ".join(f"departures={change!r}".replace("'", '"') for change in changes)
    return f"if that is meant, declare {declarations}"


def explaining_departures(
    case: Case,
    departures: Departures,
    brief_judge: Callable[[Departures], Judge],
    records: Sequence[Record],
    outcome: Outcome,
) -> list[dict[str, Any]]:
    if not any(violation.kind in EXPLICABLE for violation in outcome.violations):
        return []

    # A departure that only leaves the wrong elements open explains nothing.
    nonfinite = any(violation.nonfinite for violation in outcome.violations)
    least_judged = outcome.judged if nonfinite else outcome.judged / 2

    def explains(change: dict[str, Any]) -> bool:
        if (changed := replace(departures, **change)) == departures:
            return False
        judge = brief_judge(changed)
        wrong = any(violation.kind in EXPLICABLE for violation in judge.violations(records))
        return not wrong and judge.outcome.judged >= least_judged

    own = filter(explains, OPS[case.op].likely_departures(departures, records[0].first_seen))
    return list(own) or list(filter(explains, _general(case.dtype, departures)))


def _general(dtype: str, departures: Departures) -> Iterator[dict[str, Any]]:
    yield {"accumulate": "dtype"}
    for name in ("truncates", "flush_subnormals"):
        declared = getattr(departures, name)
        if declared is not True:
            yield {name: tuple(dict.fromkeys((*(declared or ()), dtype)))}
