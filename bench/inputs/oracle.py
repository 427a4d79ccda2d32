"""Asks an op what a call should return, and checks that the answer can serve as a reference."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

from bench.inputs.payloads import as_given, declared_for
from bench.inputs.slices import Slice, narrowed
from bench.lazy import torch
from bench.model.cases import Case, Sample
from bench.model.departures import Departures
from bench.model.errors import UsageError
from bench.numerics.bitwise import as_integers
from bench.numerics.encodings import ENCODINGS
from bench.numerics.formats import FORMATS, FP8
from bench.ops import Expected, Problem, op_of
from bench.ops.checks import Key, Scattered


@dataclass(eq=False)
class Payload:
    sample: Sample
    everyone: dict[str, torch.Tensor]
    """Stacked by group rank. They are on the CPU, unless they are spliced."""
    own: dict[str, torch.Tensor]
    carried: dict[str, torch.Tensor] = field(default_factory=dict)
    """This rank's state as the call before left it. It takes the place of what was drawn."""
    actual: dict[str, torch.Tensor] = field(default_factory=dict)
    """This call's outputs on which the check of another depends."""


def expect(
    case: Case,
    payload: Payload,
    rank: int,
    departures: Departures,
    may_flush: bool = False,
    part: Slice | None = None,
    device: torch.device | None = None,
) -> list[Expected]:
    """One entry for each output. An element is judged if and only if its bound is finite.

    Of a `part`, a buffer that is `written_at` some entries gets a check of those alone.
    """
    op, encodings = op_of(case), declared_for(case, payload.sample).encodings
    problem = _problem(case, payload, rank, departures, may_flush, part, device)
    with device or nullcontext():
        entries = op.expect(problem)
    if not isinstance(entries, tuple | list) or len(entries) != len(op.results):
        found = len(entries) if isinstance(entries, tuple | list) else type(entries).__name__
        raise UsageError(
            f"expect() of {op.name} must return a tuple with one entry for each of the outputs "
            f"({', '.join(op.results)}), but returned {found}"
        )
    checks = []
    for (name, output), entry in zip(op.results.items(), entries, strict=True):
        check = _checked(entry, f"expect() of {op.name}, for {name},")
        if isinstance(check, Scattered) and part is None:
            check = check.within(problem.copied(problem.own(name)))
        if output.encoding or name in op.buffers:
            declared = encodings[name].name
            check = replace(check, dtype=departures.fp8_dtype if declared == FP8 else declared)
        checks.append(check)
    return checks


def _problem(
    case: Case,
    payload: Payload,
    rank: int,
    departures: Departures,
    may_flush: bool,
    part: Slice | None,
    device: torch.device | None,
) -> Problem:
    op, sample = op_of(case), payload.sample
    encodings = declared_for(case, sample).encodings

    def cut(name: str, stored: torch.Tensor) -> torch.Tensor:
        return narrowed(stored, part.input_cuts(name), encodings[name]) if part else stored

    def widened(name: str, stored: torch.Tensor) -> torch.Tensor:
        return encodings[name].widened(stored.to(device) if device else stored.cpu())

    def take(name: str, key: Key) -> torch.Tensor:
        if name in payload.carried:
            return widened(name, entries_of(cut(name, payload.carried[name]), key))
        drawn = entries_of(cut(name, payload.everyone[name][rank]), key)
        return widened(name, as_given(drawn, departures))

    inputs, outputs = {}, {}
    pools = [name for name in payload.everyone if op.signature[name].indexed]
    for name, drawn in payload.everyone.items():
        if name not in pools:
            inputs[name] = widened(name, as_given(cut(name, drawn), departures))
            if name in payload.carried:
                inputs[name] = inputs[name].clone()
                inputs[name][rank] = take(name, ())
    for name, stored in payload.actual.items():
        cuts = part.output_cuts(name) if part else []
        outputs[name] = widened(name, narrowed(stored, cuts, encodings[name]))
    return Problem(
        inputs,
        op.parameters(sample),
        rank,
        case.group_size,
        FORMATS[case.dtype],
        departures,
        sample.whole_numbers,
        (part.sample if part else sample).shape,
        may_flush,
        outputs,
        {name: partial(take, name) for name in pools},
        part.starts if part else {},
    )


def blank_outputs(case: Case, sample: Sample) -> dict[str, torch.Tensor]:
    """Zeros for the outputs that the oracle reads, where no provider has given them yet."""
    op, (_, sizes, encodings), found = op_of(case), declared_for(case, sample), {}
    for name in op.seen_by_oracle:
        try:
            shape = encodings[name].stored_shape(op.results[name].shape(sizes))
        except UsageError as error:
            raise UsageError(f"the axes of {name} must follow from the sample: {error}") from None
        found[name] = torch.zeros(shape, dtype=encodings[name].dtype)
    return found


def moved_key(key: Key, device: torch.device) -> tuple[Key, ...]:
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(each.to(device) if isinstance(each, torch.Tensor) else each for each in parts)


def entries_of(stored: torch.Tensor, key: Key) -> torch.Tensor:
    """`stored[key]`, also in the formats that torch cannot index."""
    return as_integers(stored)[moved_key(key, stored.device)].view(stored.dtype)


def _checked(entry: object, source: str) -> Expected:
    if not isinstance(entry, Expected) or not isinstance(entry.value, torch.Tensor):
        raise UsageError(f"{source} returned {type(entry).__name__}, not an Expected of a tensor")
    if entry.dtype not in ENCODINGS and not isinstance(
        getattr(torch, str(entry.dtype), None), torch.dtype
    ):
        raise UsageError(f"{source} has the dtype {entry.dtype!r}, not a name such as 'float32'")
    value, bound = entry.value, entry.bound
    if not (isinstance(bound, torch.Tensor) and value.dtype == bound.dtype == torch.float64):
        value = value.double()
        bound = torch.as_tensor(bound, dtype=torch.float64, device=value.device)
    try:
        bound = bound if bound.shape == value.shape else bound.expand_as(value)
    except RuntimeError:
        raise UsageError(
            f"{source} has a bound of shape {tuple(bound.shape)} "
            f"for a value of shape {tuple(value.shape)}"
        ) from None
    if entry.dtype.endswith("int64") and ((value.abs() >= 2**53) & bound.isfinite()).any():
        raise UsageError(f"{source} has integers of 2^53 or more, which fp64 cannot tell apart")
    if entry.choices is not None and entry.choices.shape[:-1] != value.shape:
        raise UsageError(f"{source} has choices that are not its value's shape and one more axis")
    if value.numel() and not float(bound.amin()) >= 0 and (bound < 0).any():
        raise UsageError(f"{source} has a negative bound, {float(bound[bound < 0][0]):.3g}")
    if value is not entry.value or bound is not entry.bound:
        entry = replace(entry, value=value, bound=bound)
    return entry.ready()
