"""Finds the traits that tell the red cases of a run from the others."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from bench.host.known.traits import Traits

FEWEST_FOR_A_RULE = 4
"""Fewer red cases than these are listed by their ids."""
_STEPS = (2, 4, 8, 16, 32, 64, 128)


def selectors(red: set[str], others: set[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Patterns and traits that together select every red case, and none of the others."""
    left, pattern = set(red), "/".join(min(red).split("/")[:2]) + "/*"
    traits = {case_id: _statements(Traits.of(case_id)) for case_id in red | others}
    while len(left) >= FEWEST_FOR_A_RULE:
        chosen, covered = _rule(left, others, traits)
        if len(covered) < FEWEST_FOR_A_RULE:
            break
        chosen = _without_repeats(chosen, traits.values())
        yield pattern, _when(chosen, [Traits.of(case_id) for case_id in covered])
        left -= covered
    for case_id in sorted(left):
        yield re.sub(r"[*\n]", "?", case_id), {}


Statement = tuple[str, str]
"""A trait, and a word or condition that it fits."""


def _statements(traits: Traits) -> set[Statement]:
    found = {(name, word) for name, words in traits.words.items() for word in words}
    for name, number in traits.numbers.items():
        if name in ("rows", "width"):
            found |= {(name, f"not a multiple of {step}") for step in _STEPS if number % step}
            found |= {(name, f"one past a multiple of {n}") for n in _STEPS[1:] if number % n == 1}
        if name in ("rows", "width", "elements"):
            found |= {(name, f"at least {1 << bits}") for bits in range(int(number).bit_length())}
        if not name.startswith(("axis", "elements")):
            found.add((name, repr(number).removesuffix(".0")))
    return found


def _rule(
    red: set[str], others: set[str], traits: dict[str, set[Statement]]
) -> tuple[list[Statement], set[str]]:
    """Add the statement that tells best until no other case fits. Also gives the reds that do."""
    chosen: list[Statement] = []
    if not any(traits[case_id] for case_id in red):  # The tests of an external suite.
        return chosen, set()
    while others:
        reds, greens = (
            Counter(s for case_id in ids for s in traits[case_id]) for ids in (red, others)
        )
        base = len(red) / (len(red) + len(others))
        gains = {s: n * math.log(n / (n + greens[s]) / base) for s, n in reds.items()}
        best = max(sorted(gains), key=gains.__getitem__)
        if gains[best] < 1e-9:
            return chosen, set()
        chosen.append(best)
        red, others = ({i for i in ids if best in traits[i]} for ids in (red, others))
    return chosen, red


def _without_repeats(chosen: list[Statement], cases: Collection[set[Statement]]) -> list[Statement]:
    """A later statement, such as an exact width, may say all that an earlier one did."""
    for statement in [*chosen]:
        rest = set(chosen) - {statement}
        if all(statement in traits for traits in cases if rest <= traits):
            chosen = [each for each in chosen if each != statement]
    return chosen


def _when(chosen: Sequence[Statement], covered: Sequence[Traits]) -> dict[str, Any]:
    """The rule, held also to the dtypes, modes and world sizes in which the fault was seen."""
    when: dict[str, Any] = {
        "dtype": sorted({each.words["dtype"][0] for each in covered}),
        "mode": sorted({each.words["mode"][0] for each in covered}),
        "world_size": sorted({int(each.numbers["world_size"]) for each in covered}),
    }
    for name in dict.fromkeys(name for name, _ in chosen):
        words = [word for trait, word in chosen if trait == name]
        text = max(words, key=len) if name in covered[0].words else " and ".join(words)
        group, _, key = name.partition(" ")
        when[group] = when.get(group, {}) | {key: text} if key else text
    return when
