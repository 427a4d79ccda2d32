"""The tensors of one call, for every rank of a group: a pure function of the case and the seed."""

from __future__ import annotations

from bench.lazy import torch
from bench.model.cases import Case, Sample, Shape
from bench.model.departures import Departures
from bench.ops import OPS, Argument
from bench.ops.formats import FORMATS, FP8
from bench.probes.bits import Bits
from bench.probes.values import Draw, fill

TILE_ROWS = 61
"""A prime, so that a block which lands a power of two away holds other values."""


def draw_payload(case: Case, sample: Sample, stream: str) -> dict[str, torch.Tensor]:
    """Each argument, stacked by group rank. Providers and modes get the same data."""
    op, ranks = OPS[case.op], case.group_size
    if sample.tiled:
        sample = sample.resized(op.row_axis, min(sample.shape[op.row_axis], TILE_ROWS))
    arguments, drawn = op.arguments(sample), {}
    prefix = f"{case.op}/{case.dtype}/{sample.name}"
    for name, argument in arguments.items():
        if op.holds_indices(name):
            continue
        key, number = f"{prefix}/{name}/{stream}", FORMATS[op.dtypes.get(name, case.dtype)]
        aimed = name == (sample.aim or op.tensors[0])
        sources = 1 if argument.sharded else ranks
        tensors = [
            fill(sample.values, Draw(key, argument.shape, argument.span, number, r, sources), aimed)
            for r in range(sources)
        ]
        shards = tensors[0].tensor_split(ranks, -1) if argument.sharded else tensors
        drawn[name] = torch.stack(shards)
    drawn |= op.arrange(sample, drawn, Bits(f"{prefix}/{stream}"))
    payload = {}
    for name in arguments:
        stacked = drawn[name].to(getattr(torch, op.dtypes.get(name, case.dtype)))
        if sample.layouts.get(name) == "broadcast":
            stacked = stacked[:, :1].expand_as(stacked)
        payload[name] = stacked
    return payload


def as_given(values: torch.Tensor, departures: Departures) -> torch.Tensor:
    """A drawn tensor as a provider gets it. In e4m3fnuz the same code means half as much."""
    if values.dtype != FORMATS[FP8].dtype or departures.fp8_dtype == FP8:
        return values
    return (values.float() / 2).to(FORMATS[departures.fp8_dtype].dtype)


def shape_on_rank(argument: Argument, ranks: int) -> Shape:
    *rows, width = argument.shape
    return (*rows, width // ranks if argument.sharded else width)
