"""Cases that come and go although nothing that is recorded explains it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from bench.host.history.ledger import Ledger, Past, Sittings, each
from bench.model.words import counted

MANY_SPELLS = 3
STEADY_NIGHTS = 3
"""So many nights under one set of conditions, all red, are a fault and no part of a flake."""


class Flakiness(NamedTuple):
    red: Sittings
    checked: Sittings
    evidence: str


def _pattern(sittings: Sequence[Sittings], red: Sittings) -> str:
    return "".join("R" if sitting & red else "G" for sitting in sittings)


def _spells(pattern: str) -> int:
    return len(re.findall("R+", pattern))


def _recovered_in_place(ledger: Ledger, sittings: Sequence[Sittings], red: Sittings) -> bool:
    """A pass after a move says nothing: the fault may have stayed behind."""
    was_red = set()
    for sitting in sittings:
        if sitting & red:
            was_red.add(ledger.placement(sitting))
        elif ledger.placement(sitting) in was_red:
            return True
    return False


def _comes_and_goes(ledger: Ledger, sittings: Sequence[Sittings], red: Sittings) -> bool:
    """One long spell is more likely a change that was not recorded."""
    pattern = _pattern(sittings, red)
    erratic = "GRG" in pattern or "RGR" in pattern or _spells(pattern) >= MANY_SPELLS
    return erratic and _recovered_in_place(ledger, sittings, red)


def _outlasts_changes(ledger: Ledger, sittings: Sequence[Sittings], red: Sittings) -> bool:
    """For a stack that is new every night: it keeps returning, and not with any one fact."""
    spells = _spells(_pattern(sittings, red))
    if spells < MANY_SPELLS or not _recovered_in_place(ledger, sittings, red):
        return False
    reds = [ledger.run(sitting) for sitting in sittings if sitting & red]
    greens = [ledger.run(sitting) for sitting in sittings if not sitting & red]
    if len({(run.record.seed, run.record.repeat) for run in reds + greens}) > 1:
        return False  # Other seeds are other inputs.
    for name in {name for run in reds + greens for name in run.facts}:
        when_red, when_green = ({run.facts.get(name) for run in runs} for runs in (reds, greens))
        if when_red.isdisjoint(when_green) and min(len(when_red), len(when_green)) < spells:
            return False
    return True


def flakiness(ledger: Ledger, past: Past) -> Flakiness | None:
    """Of a case on one target."""
    red, retried = past.red, past.right_in_retry
    if not (retried or (red and past.passed)):
        return None
    sittings, by_conditions = list(each(red | past.passed)), defaultdict(list)
    for sitting in sittings:
        by_conditions[ledger.run(sitting).conditions].append(sitting)
    if retried:
        evidence = f"right in a retry on {counted(ledger.count_nights(retried), 'night')}"
    elif any(_comes_and_goes(ledger, group, red) for group in by_conditions.values()):
        evidence = "came and went while nothing changed"
    elif _outlasts_changes(ledger, sittings, red):
        evidence = "keeps returning, though never twice on one stack"
    else:
        return None
    steady = sum(
        sum(group)
        for group in by_conditions.values()
        if len(group) >= STEADY_NIGHTS and not sum(group) & (past.passed | retried)
    )
    return Flakiness(red & ~steady, (red | past.passed) & ~steady, evidence)
