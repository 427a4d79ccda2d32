"""The score of both sides, what each left out, and the survivors as diffs."""

import difflib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from benchmarks.mutation.ledger import CONTROL, SIDES, Entry, Status
from benchmarks.mutation.rules import Mutant, Source
from benchmarks.mutation.standing import Standing

_SCORE = ("Drawn", "Differ", "Bench kills", "Bench misses", "Own tests kill", "Own tests miss")


class Group(StrEnum):
    DIFFERS = "differ"
    UNCOMPILABLE = "do not compile"
    SAME_CODE = "compile to the same code"
    LABELLED = "are labelled equivalent"
    UNTRIED = "have not run yet"


@dataclass(frozen=True)
class Fate:
    mutant: Mutant
    group: Group
    kills: Mapping[str, Entry | None]
    passes: Mapping[str, int]
    finished: Mapping[str, bool]
    reached: Mapping[str, bool]
    """Whether any check compiles the branch that holds the change."""
    label: str


def fate_of(mutant: Mutant, sides: Mapping[str, Standing], label: str) -> Fate:
    kills = {name: side.kill(mutant) for name, side in sides.items()}
    passes = {name: side.passes(mutant) for name, side in sides.items()}
    finished = {name: side.is_finished(mutant) for name, side in sides.items()}
    ledger = sides["bench"].ledger
    if ledger.is_uncompilable(mutant.kernel, mutant.id):
        group = Group.UNCOMPILABLE
    elif any(kills.values()):  # A kill outweighs a label.
        group = Group.DIFFERS
    elif label:
        group = Group.LABELLED
    elif any(passes.values()):
        group = Group.DIFFERS
    elif finished["library"] and sides["bench"].green and not _waits(mutant, sides["bench"]):
        group = Group.SAME_CODE
    else:
        group = Group.UNTRIED
    reached = {n: bool(kills[n] or passes[n]) or side.reaches(mutant) for n, side in sides.items()}
    return Fate(mutant, group, kills, passes, finished, reached, label)


def _waits(mutant: Mutant, side: Standing) -> bool:
    return bool(side.pending(mutant, side.checks))


def diff(source: Source, mutant: Mutant) -> str:
    lines = difflib.unified_diff(source.text.splitlines(), mutant.text.splitlines(), n=1)
    return "\n".join(line for line in list(lines)[2:] if not line.startswith("@@"))


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    for row in (header, ["---"] * len(header), *rows):
        yield f"| {' | '.join(map(str, row))} |"
    yield ""


def _score(name: str, fates: Sequence[Fate]) -> list[object]:
    differing = [fate for fate in fates if fate.group == Group.DIFFERS]
    row: list[object] = [name, len(fates), len(differing)]
    for side in SIDES:
        alive = [fate for fate in differing if not fate.kills[side]]
        killed = len(differing) - len(alive)
        unfinished = sum(not fate.finished[side] for fate in alive)
        row.append(f"{killed} ({killed / len(differing):.0%})" if differing else "-")
        row.append(f"{len(alive)} ({unfinished} unfinished)" if unfinished else len(alive))
    return row


def _scores(fates: Sequence[Fate], by: str) -> Iterator[str]:
    names = sorted({getattr(fate.mutant, by) for fate in fates})
    rows = [_score(n, [fate for fate in fates if getattr(fate.mutant, by) == n]) for n in names]
    return _table([by.title(), *_SCORE], [*rows, _score("All", fates)])


def _controls(side: Standing) -> list[object]:
    entries = side.ledger.settled(side.kernel, side.side, CONTROL)
    ran = {check for check in side.checks if side.controls[check]}
    red = ran & {entry.check for entry in entries if entry.verdict.status == Status.RED}
    rest = len(ran) - len(red) - len(side.green)
    waiting = len(side.checks) - len(ran)
    return [side.kernel, side.side, len(side.checks), len(side.green), len(red), rest, waiting]


def summary(
    fates: Sequence[Fate], standings: Iterable[Standing], studied: Collection[str]
) -> Iterator[str]:
    groups = Counter(fate.group for fate in fates)
    yield f"Of {len(fates)} mutants, " + ", ".join(f"{groups[g]} {g}" for g in Group) + ".\n"
    yield from _scores(fates, "kernel")
    yield from _scores(fates, "rule")
    differing = [fate for fate in fates if fate.group == Group.DIFFERS]
    kinds = Counter(kill.verdict.kind for fate in differing if (kill := fate.kills["bench"]))
    yield "The bench's kills: " + ", ".join(f"{n} {kind}" for kind, n in kinds.most_common()) + "."
    for side in SIDES:
        unreached = sum(not fate.reached[side] for fate in differing)
        yield f"Misses of the {side} in branches that none of its checks takes: {unreached}."
    untaken = sum(f.group == Group.SAME_CODE and not any(f.reached.values()) for f in fates)
    yield f"Mutants that are set aside in branches that neither side takes: {untaken}."
    if fresh := [fate for fate in fates if fate.mutant.id not in studied]:
        yield "\nWithout the mutants of seed 0, which were read in order to close gaps:\n"
        yield from _table(["", *_SCORE], [_score("All", fresh)])
    for fate in differing:
        if fate.label:
            yield f"{fate.mutant.id} is labelled equivalent, but it was killed."
    yield "\nWithout a mutant:\n"
    header = ["Kernel", "Side", "Checks", "Green", "Red", "Skipped or no launch", "Not run"]
    yield from _table(header, map(_controls, standings))


def survivors(fates: Iterable[Fate], sources: Mapping[str, Source]) -> Iterator[str]:
    """This quotes the libraries' source, so it is for reading and not for committing."""
    for fate in sorted(fates, key=lambda fate: (bool(fate.kills["bench"]), fate.mutant.id)):
        if fate.group == Group.DIFFERS and not all(fate.kills.values()):
            yield f"## {fate.mutant.id}\n"
            for side in SIDES:
                more = "" if fate.finished[side] else ", with more to come"
                kill, passed = fate.kills[side], f"passed {fate.passes[side]} checks{more}"
                yield f"- The {side}: " + (
                    f"{kill.verdict.kind} in {kill.check}" if kill else passed
                )
            yield f"\n```diff\n{diff(sources[fate.mutant.kernel], fate.mutant)}\n```\n"
