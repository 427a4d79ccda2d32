"""The ways in which a platform or a provider may declare that it leaves an op's contract."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

from bench.model.cases import DTYPE_SPELLINGS, DTYPES
from bench.model.errors import UsageError, unknown

Switch = bool | Collection[str]
"""On or off for every format, or on for the dtypes named."""


@dataclass(frozen=True)
class Departures:
    """What holds in the cases of one dtype. The defaults are the contract itself."""

    in_place: bool = False
    fp8_dtype: str = "float8_e4m3fn"
    fp8_max: float = 448.0
    scale_floor: float | None = None
    scale_format: str = "float32"
    scale_layout: str = "any"
    accumulate: str = "dtype"
    fp8_accumulator_bits: int = 24
    truncates: Switch = False
    flush_subnormals: Switch = False
    matmul_flushes: Switch = False
    rounds: Collection[str] = ()

    @classmethod
    def of(cls, declared: Mapping[str, Any], dtype: str = "") -> "Departures":
        return cls(**for_dtype(declared, dtype))


def is_on(switch: Switch, format_name: str) -> bool:
    return switch if isinstance(switch, bool) else format_name in switch


def for_dtype(
    declared: object, dtype: str, intermediates: Collection[str] | None = None
) -> dict[str, Any]:
    """Check a declaration, and return what it says of one dtype, as plain JSON data.

    `intermediates` are the names that the op lets `rounds` hold.
    """
    if not isinstance(declared, Mapping):
        raise UsageError(f"departures must be a mapping from name to value, not {declared!r}")
    found = {}
    for name, given in declared.items():
        if name not in _READERS:
            raise UsageError(unknown("departure", name, _READERS))
        by_dtype = given if isinstance(given, Mapping) else {None: given}
        try:
            for key, value in by_dtype.items():
                plain = _READERS[name](value)
                if name == "rounds" and intermediates is not None:
                    _check_intermediates(plain, intermediates)
                if key is None or _dtype(key) == dtype:
                    found[name] = plain
        except UsageError as error:
            raise UsageError(f"departure {name}: {error}") from None
    return found


def _check_intermediates(names: list[str], intermediates: Collection[str]) -> None:
    for name in names:
        if not intermediates:
            raise UsageError(f"this op has no intermediate that may be rounded, such as {name!r}")
        if name not in intermediates:
            raise UsageError(unknown("intermediate", name, intermediates))


def _choice(what: str, choices: Collection[str], value: object) -> str:
    word = str(value).removeprefix("torch.")
    word = DTYPE_SPELLINGS.get(word, word)
    if word not in choices:
        raise UsageError(unknown(what, value, choices))
    return word


_dtype = partial(_choice, "dtype", DTYPES)


def _names(value: object) -> list[str]:
    if isinstance(value, str):
        return [value]
    if not isinstance(value, Collection):
        raise UsageError(f"expected a collection of names, not {value!r}")
    return sorted(set(map(str, value)))


def _flag(value: object) -> bool:
    if value is not None and not isinstance(value, int):
        raise UsageError(f"expected True, False or a mapping from dtype to either, not {value!r}")
    return bool(value)


def _switch(value: object) -> bool | list[str]:
    if value is None or isinstance(value, int):
        return bool(value)
    return sorted(set(map(_dtype, _names(value) if isinstance(value, Collection) else [value])))


def _number(low: float, high: float, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise UsageError(f"expected a number from {low:g} to {high:g}, not {value!r}")
    return float(value)


_READERS: dict[str, Callable[[object], Any]] = {
    "in_place": _flag,
    "fp8_dtype": partial(_choice, "value", ("float8_e4m3fn", "float8_e4m3fnuz")),
    "fp8_max": partial(_number, 1, 448),
    "scale_floor": lambda value: None if value is None else _number(0, 1, value),
    "scale_format": partial(_choice, "value", ("float32", "ue8m0")),
    "scale_layout": partial(_choice, "value", ("any", "column-major", "tma-aligned")),
    "accumulate": partial(_choice, "value", ("dtype", "float32")),
    "fp8_accumulator_bits": lambda value: math.floor(_number(1, 64, value)),
    "truncates": _switch,
    "flush_subnormals": _switch,
    "matmul_flushes": _switch,
    "rounds": _names,
}
