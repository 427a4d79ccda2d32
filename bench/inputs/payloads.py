"""The tensors of one call, for every rank of a group: a pure function of the case and the seed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

from bench.inputs.splicing import SPLICED_ABOVE, spliced_codes, spliced_fill
from bench.inputs.tiling import tile_of
from bench.inputs.values import JOINT_PATTERNS, Draw, fill
from bench.lazy import torch
from bench.model.cases import Case, Sample, Shape
from bench.model.departures import Departures
from bench.model.errors import UsageError
from bench.numerics.bits import Bits
from bench.numerics.encodings import Encoding
from bench.numerics.formats import FORMATS, FP8
from bench.ops import OPS, Argument, Index, Input, Op
from bench.ops.contract import largest_output
from bench.ops.tensors import Sizes

CPU_ONLY_ERRORS = (RuntimeError, TypeError)
"""What torch raises when code that was written for the CPU meets a device's tensors."""
SHARED_DEVICE_BYTES = 2 << 30
"""Of arguments. A case takes several times that, and each rank of a group draws those of all."""


class Declared(NamedTuple):
    arguments: dict[str, Argument]
    sizes: Sizes
    encodings: dict[str, Encoding]
    """Of the arguments and the outputs."""


def declared_for(case: Case, sample: Sample) -> Declared:
    """What follows from the op's declaration. Each step of a case needs it, so it is kept."""
    key = (case.op, case.dtype, sample.name)
    if key not in _declared:
        if len(_declared) > 64:
            _declared.clear()
        op = OPS[case.op].for_sample(sample)
        encodings = {n: op.encoding(n, sample, case.dtype) for n in op.signature | op.results}
        _declared[key] = Declared(op.arguments(sample), op.sizes(sample), encodings)
    return _declared[key]


_declared: dict[tuple[str, str, str], Declared] = {}


def draw_payload(
    case: Case, sample: Sample, stream: str, device: torch.device | None = None
) -> dict[str, torch.Tensor]:
    """Each argument as it is stored, stacked by group rank. It is the same for every provider.

    Only a spliced sample is drawn on the `device`.
    """
    if device is not None and sample.spliced:
        try:
            return _draw(case, sample, stream, device)
        except torch.OutOfMemoryError:
            raise
        except CPU_ONLY_ERRORS:
            pass  # An op's `arrange` need not work on a device, and the CPU gives the same bits.
    return _draw(case, sample, stream, None)


def _draw(
    case: Case, sample: Sample, stream: str, device: torch.device | None
) -> dict[str, torch.Tensor]:
    op, ranks = OPS[case.op], case.group_size
    sample = tile_of(op, sample)
    arguments, sizes, encodings = declared_for(case, sample)
    prefix = f"{case.op}/{case.dtype}/{sample.name}"
    aims = _aims(case, sample)
    bits, drawn = Bits(f"{prefix}/{stream}"), {}
    for name, argument in arguments.items():
        declared, sources = op.signature[name], 1 if argument.sharded else ranks
        if isinstance(declared, Index):
            tensors = [declared.draw(bits, argument.shape, sizes) for _ in range(sources)]
        else:
            source = _Source(sample, f"{prefix}/{name}/{stream}", name in aims, sources, device)
            tensors = [source.values(argument, encodings[name], rank) for rank in range(sources)]
        if own := [tensor for tensor in tensors if tensor is not None]:
            stacked = _stacked(own[0].tensor_split(ranks, -1) if argument.sharded else own)
            drawn[name] = stacked if device is None else stacked.to(device)
    bits.device = device
    with device or nullcontext():
        drawn |= op.arrange(sample, drawn, bits)
    payload = {}
    for name in arguments:
        if name not in drawn:
            raise UsageError(f"{op.name} must give its indices {name} a range, or `arrange` them")
        stacked = drawn[name].to(encodings[name].dtype)
        if sample.layouts.get(name) == "broadcast":
            stacked = stacked[:, :1].expand_as(stacked)
        payload[name] = stacked
    return payload


def _aims(case: Case, sample: Sample) -> list[str]:
    """The tensors that get the value pattern."""
    if sample.aim:
        return [sample.aim]
    arguments, _, encodings = declared_for(case, sample)
    names = [name for name in arguments if encodings[name].format]
    if sample.values not in JOINT_PATTERNS:
        return names[:1]
    inputs = [name for name in names if isinstance(OPS[case.op].signature[name], Input)]
    return inputs or names[:1]


def _stacked(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.stack(list(tensors)) if len(tensors) > 1 else tensors[0].contiguous()[None]


class _Source(NamedTuple):
    """Of one argument's values on each rank."""

    sample: Sample
    key: str
    aimed: bool
    ranks: int
    device: torch.device | None

    def values(self, argument: Argument, encoding: Encoding, rank: int) -> torch.Tensor:
        shape, pattern = argument.shape, self.sample.values
        spliced = self.sample.spliced and math.prod(shape) > SPLICED_ABOVE
        if encoding.format is None:
            bits = Bits(f"{self.key}/{rank}")
            if spliced:
                return spliced_codes(encoding, shape, bits, self.device)
            return encoding.random(bits, shape)
        span = max(argument.span, 1)
        draw = Draw(self.key, shape or (1,), span, encoding.format, rank, self.ranks)
        if spliced:
            return spliced_fill(pattern, draw, self.aimed, self.device)
        return fill(pattern, draw, self.aimed).reshape(shape)


def patterned(op: Op, sample: Sample) -> list[str]:
    """The tensors at which a value pattern can be aimed."""
    names = op.for_sample(sample).signature
    return [name for name in names if op.encoding(name, sample, "float32").format]


def as_given(values: torch.Tensor, departures: Departures) -> torch.Tensor:
    """A drawn tensor as a provider gets it. In e4m3fnuz the same code means half as much."""
    if departures.fp8_dtype == FP8 or values.dtype != FORMATS[FP8].dtype:
        return values
    return (values.float() / 2).to(FORMATS[departures.fp8_dtype].dtype)


def shapes_on_rank(case: Case, sample: Sample) -> dict[str, Shape]:
    """Of each argument as one rank stores it."""
    (arguments, _, encodings), shapes = declared_for(case, sample), {}
    for name, argument in arguments.items():
        shape = argument.shape
        if argument.sharded:
            shape = (*shape[:-1], shape[-1] // case.group_size)
        shapes[name] = encodings[name].stored_shape(shape)
    return shapes


def largest_tensor(op: Op, sample: Sample) -> int:
    return max(math.prod(argument.shape) for argument in op.arguments(sample).values())


def is_past_int32(op: Op, sample: Sample) -> bool:
    """Outputs count only where the sample is not spliced, which has a measure of its own."""
    return sample.tiled and (
        largest_tensor(op, sample) >= 1 << 31
        or (not sample.spliced and largest_output(op, sample) >= 1 << 31)
    )


def spliced_if_large(op: Op, sample: Sample) -> Sample:
    return replace(sample, spliced=largest_tensor(op, sample) > SPLICED_ABOVE)


def spliced_bytes(case: Case) -> int:
    """Of one rank's arguments, if the sample is spliced."""
    if not case.sample.spliced:
        return 0
    encodings, shapes = declared_for(case, case.sample).encodings, shapes_on_rank(case, case.sample)
    return sum(math.prod(shape) * encodings[name].dtype.itemsize for name, shape in shapes.items())


def fills_memory(case: Case) -> bool:
    """Whether the case needs its device to itself."""
    if is_past_int32(OPS[case.op], case.sample):
        return True
    return spliced_bytes(case) * case.group_size**2 > SHARED_DEVICE_BYTES
