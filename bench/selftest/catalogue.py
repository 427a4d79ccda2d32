"""How a fault or a correct variant enters the catalogue."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bench.model.cases import Case
from bench.model.results import Kind
from bench.ops import OPS
from bench.registry import provider

KINDS = {
    1: "wrong constant, format or formula",
    2: "special values and range",
    3: "32-bit index overflow",
    4: "tails and size thresholds",
    5: "strides and layout",
    6: "uninitialised memory and padding",
    7: "wrong axis, rank order or group",
    8: "state frozen or lost",
    9: "cross-rank races",
    10: "order-dependent sums",
    11: "fast path not taken",
    12: "broken compiler contract",
}


@dataclass(frozen=True)
class Fault:
    kind: int
    symptom: Kind
    """The result's kind. Red in any other way would be an accident, not a catch."""
    where: str
    """Cases whose id matches run first, to save time. The rest of the suite follows if need be."""


FAULTS: dict[tuple[str, str], Fault] = {}


def fault(
    kind: int,
    op: str,
    name: str,
    function: Callable[..., Any],
    where: str = "",
    symptom: Kind = Kind.WRONG_VALUE,
    **options: Any,
) -> None:
    FAULTS[op, f"fault.k{kind}.{name}"] = Fault(kind, symptom, where)
    provider(op, f"fault.k{kind}.{name}", **{"modes": ("eager",)} | options)(function)


def correct(op: str, name: str, function: Callable[..., Any], **options: Any) -> None:
    provider(op, f"correct.{name}", **{"modes": ("eager",)} | options)(function)


def is_likely_red(case: Case) -> bool:
    planted = FAULTS.get((case.op, case.provider))
    size = 2 if OPS[case.op].distributed and case.op != "gated_rms_norm" else 1
    if planted is None or ("tp" not in planted.where and case.world_size != size):
        return False
    return re.search(planted.where, case.id) is not None
