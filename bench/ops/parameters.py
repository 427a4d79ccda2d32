"""The types of an op's parameters. Each knows its range."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from types import EllipsisType

from bench.model.errors import unknown
from bench.model.parameters import Value

_NUMBER = (int, float)


@dataclass(frozen=True)
class Parameter(ABC):
    _: KW_ONLY
    default: Value | EllipsisType = ...
    """A parameter that has its default is left out of ids, so adding one renames no case."""
    passed: bool = True
    """False for one that only shapes the tensors, and is no argument of the call."""
    feature: bool = False
    """Any value but the default is an optional feature, and is passed by keyword."""

    @abstractmethod
    def checked(self, value: Value) -> Value:
        """The value in this type. Raises ValueError if it has another, or is out of range."""

    def every_value(self) -> Sequence[Value]:
        """Empty unless there are so few that each can be tried."""
        return ()


@dataclass(frozen=True)
class Real(Parameter):
    least: float = -math.inf
    most: float = math.inf

    def checked(self, value: Value) -> float:
        if not isinstance(value, _NUMBER) or not self.least <= value <= self.most:
            raise ValueError(f"expected a number from {self.least:g} to {self.most:g}")
        return float(value)


@dataclass(frozen=True)
class Integer(Parameter):
    least: int = -(1 << 63)
    most: int = (1 << 63) - 1

    def checked(self, value: Value) -> int:
        if not isinstance(value, _NUMBER) or not self.least <= value <= self.most or value % 1:
            raise ValueError(f"expected a whole number from {self.least} to {self.most}")
        return int(value)


@dataclass(frozen=True)
class Flag(Parameter):
    def checked(self, value: Value) -> bool:
        if isinstance(value, bool):
            return value
        if str(value).lower() not in ("0", "1", "false", "true"):
            raise ValueError("expected true or false")
        return str(value).lower() in ("1", "true")

    def every_value(self) -> Sequence[Value]:
        return False, True


@dataclass(frozen=True)
class Word(Parameter):
    choices: Sequence[str]

    def checked(self, value: Value) -> str:
        if str(value) not in self.choices:
            raise ValueError(unknown("word", value, self.choices))
        return str(value)

    def every_value(self) -> Sequence[Value]:
        return self.choices


@dataclass(frozen=True)
class Tuple(Parameter):
    item: Real | Integer | Flag | Word
    length: int | None = None

    def checked(self, value: Value) -> Value:
        if not isinstance(value, tuple) or self.length not in (None, len(value)):
            raise ValueError(f"expected {self.length or 'some'} values with commas between them")
        return tuple(self.item.checked(each) for each in value)
