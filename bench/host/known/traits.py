"""The traits of a case that a known failure can select by, read from its id."""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import translate
from functools import cache
from typing import Any

from bench.model.ids import parse_id
from bench.model.parameters import NUMBER

_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "": operator.eq,
    "not ": operator.ne,
    "at least ": operator.ge,
    "at most ": operator.le,
    "a multiple of ": lambda size, step: size % step == 0,
    "not a multiple of ": lambda size, step: size % step != 0,
    "one past a multiple of ": lambda size, step: size % step == 1,
}
_PHRASES: dict[str, Callable[[float], bool]] = {
    "a power of two": lambda size: math.frexp(size)[0] == 0.5,
    "not a power of two": lambda size: math.frexp(size)[0] != 0.5,
}
_CLAUSE = re.compile(rf"({'|'.join(_COMPARISONS)})({NUMBER})")


@cache
def wildcard(pattern: str) -> re.Pattern[str]:
    """Only `*` and `?` are special, since the names of pytest's tests hold brackets."""
    return re.compile(translate(pattern.replace("[", "[[]")))


@cache
def condition(text: str) -> Callable[[float], bool]:
    """A test of a number, from words such as `at least 9 and not a multiple of 8`."""
    clauses = [_clause(words) for words in " ".join(text.split()).split(" and ")]
    return lambda number: all(clause(number) for clause in clauses)


def _clause(words: str) -> Callable[[float], bool]:
    if words in _PHRASES:
        return _PHRASES[words]
    parts = _CLAUSE.fullmatch(words)
    if not parts or ("multiple" in parts[1] and not float(parts[2])):
        forms = ", ".join([*(f"{each}N" for each in _COMPARISONS), *_PHRASES])
        raise ValueError(f"{words!r} is not a condition; write one of: {forms}")
    compare, limit = _COMPARISONS[parts[1]], float(parts[2])
    return lambda number: compare(number, limit)


@dataclass(frozen=True)
class Traits:
    words: Mapping[str, Sequence[str]]
    numbers: Mapping[str, float]

    @classmethod
    def of(cls, case_id: str) -> "Traits":
        """A test of an external suite has none."""
        try:
            case = parse_id(case_id)
        except ValueError:
            return cls({}, {})
        sample, shape = case.sample, case.sample.shape
        views = [word for name, view in sample.layouts.items() for word in (f"{name}.{view}", view)]
        words = {"dtype": [case.dtype], "mode": [case.mode], "values": [sample.values]}
        words["layout"] = views or ["dense"]
        params = [(k, v) for k, v in sample.params.items() if isinstance(v, int | float)]
        numbers = {
            "world_size": case.world_size,
            "rows": math.prod(shape[:-1]),
            "width": shape[-1],
            "elements": math.prod(shape),
            "axes": len(shape),
            **{f"axis {axis}": shape[axis] for axis in range(-len(shape), len(shape))},
            **{f"param {name}": float(value) for name, value in params},
        }
        return cls(words, numbers)


@dataclass(frozen=True)
class When:
    """Each trait that is named must fit one of the patterns or conditions listed for it."""

    words: dict[str, list[str]] = field(default_factory=dict)
    numbers: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, keys: Mapping[str, Any]) -> "When":
        """From the keys as a file has them."""
        flat = {name: value for name, value in keys.items() if not isinstance(value, dict)}
        for group in ("axis", "param"):
            flat |= {f"{group} {key}": value for key, value in keys.get(group, {}).items()}
        lists = {k: list(map(str, v if isinstance(v, list) else [v])) for k, v in flat.items()}
        words: dict[str, list[str]] = {
            n: lists.pop(n) for n in ("dtype", "mode", "values", "layout") if n in lists
        }
        return cls(words, lists)

    def holds(self, case_id: str) -> bool:
        if not (self.words or self.numbers):
            return True
        traits = Traits.of(case_id)
        return all(
            any(wildcard(p).match(word) for p in patterns for word in traits.words.get(name, ()))
            for name, patterns in self.words.items()
        ) and all(
            name in traits.numbers and any(condition(c)(traits.numbers[name]) for c in conditions)
            for name, conditions in self.numbers.items()
        )
