"""Asks an op what a call should return, and checks that the answer can serve as a reference."""

import math
from dataclasses import dataclass, replace

import torch

from bench.model.cases import Case, Sample
from bench.model.departures import Departures
from bench.model.errors import UsageError
from bench.ops import OPS, Expected, Problem
from bench.ops.formats import FORMATS
from bench.probes.payloads import as_given
from bench.probes.values import WHOLE_NUMBER_PATTERNS


@dataclass(eq=False)
class Payload:
    sample: Sample
    everyone: dict[str, torch.Tensor]
    """Stacked by group rank, on the CPU."""
    own: dict[str, torch.Tensor]


def expect(
    case: Case, payload: Payload, rank: int, departures: Departures, may_flush: bool = False
) -> list[Expected]:
    """One entry for each output. An element is judged if and only if its bound is finite."""
    op = OPS[case.op]
    entries = op.expect(
        Problem(
            {name: _widened(stacked, departures) for name, stacked in payload.everyone.items()},
            payload.sample.params,
            rank,
            case.group_size,
            FORMATS[case.dtype],
            departures,
            payload.sample.values in WHOLE_NUMBER_PATTERNS,
            payload.sample.shape,
            may_flush,
        )
    )
    if not isinstance(entries, tuple | list) or len(entries) != len(op.outputs):
        found = len(entries) if isinstance(entries, tuple | list) else type(entries).__name__
        raise UsageError(
            f"expect() of {op.name} must return a tuple with one entry for each of the outputs "
            f"({', '.join(op.outputs)}), but returned {found}"
        )
    return [
        _checked(entry, f"expect() of {op.name}, for {name},")
        for name, entry in zip(op.outputs, entries, strict=True)
    ]


def judged_share(expected: Expected) -> float:
    if math.isfinite(expected.bound.sum()):
        return 1.0
    return int(expected.bound.isfinite().count_nonzero()) / expected.bound.numel()


def _widened(drawn: torch.Tensor, departures: Departures) -> torch.Tensor:
    given = as_given(drawn, departures)
    return given.double() if given.is_floating_point() else given.long()


def _checked(entry: object, source: str) -> Expected:
    if not isinstance(entry, Expected) or not isinstance(entry.value, torch.Tensor):
        raise UsageError(f"{source} returned {type(entry).__name__}, not an Expected of a tensor")
    if not isinstance(getattr(torch, str(entry.dtype), None), torch.dtype):
        raise UsageError(f"{source} has the dtype {entry.dtype!r}, not a name such as 'float32'")
    value, bound = entry.value.double(), torch.as_tensor(entry.bound, dtype=torch.float64)
    try:
        bound = bound.expand_as(value)
    except RuntimeError:
        raise UsageError(
            f"{source} has a bound of shape {tuple(bound.shape)} "
            f"for a value of shape {tuple(value.shape)}"
        ) from None
    if entry.choices is not None and entry.choices.shape[:-1] != value.shape:
        raise UsageError(f"{source} has choices that are not its value's shape and one more axis")
    if value.numel() and not float(bound.min()) >= 0 and (bound < 0).any():
        raise UsageError(f"{source} has a negative bound, {float(bound[bound < 0][0]):.3g}")
    if not entry.verbatim and not math.isfinite(value.sum()):
        bound = bound.masked_fill(~value.isfinite(), math.inf)
    return replace(entry, value=value, bound=bound)
