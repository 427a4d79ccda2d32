"""The ways in which a platform or a provider may declare that it leaves an op's contract."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from bench.model.errors import UsageError, unknown

_CHOICES = {
    "fp8_dtype": ("float8_e4m3fn", "float8_e4m3fnuz"),
    "scale_format": ("float32", "ue8m0"),
    "scale_layout": ("any", "column-major", "tma-aligned"),
    "accumulate": ("dtype", "float32"),
}


@dataclass(frozen=True)
class Departures:
    """The defaults are the contract itself."""

    in_place: bool = False
    fp8_dtype: str = "float8_e4m3fn"
    fp8_max: float = 448.0
    scale_floor: float | None = None
    scale_format: str = "float32"
    scale_layout: str = "any"
    accumulate: str = "dtype"
    fp8_accumulator_bits: int = 24
    truncates: bool = False
    flush_subnormals: bool = False
    matmul_flushes: tuple[str, ...] = ()

    @classmethod
    def of(cls, declared: Mapping[str, Any]) -> "Departures":
        names = [option.name for option in fields(cls)]
        for name, value in declared.items():
            if name not in names:
                raise UsageError(unknown("departure", name, names))
            if name in _CHOICES and value not in _CHOICES[name]:
                raise UsageError(unknown(name, value, _CHOICES[name]))
        return cls(**declared)
