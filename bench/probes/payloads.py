"""The tensors of one call, for every rank of a group: a pure function of the case and the seed."""

from __future__ import annotations

from bench.cases import Case, Sample
from bench.lazy import torch
from bench.ops import OPS
from bench.ops.formats import FORMATS
from bench.probes.values import Draw, fill

TILE_ROWS = 61
"""A prime, so that a block which lands a power of two away holds other values."""


def draw_payload(case: Case, sample: Sample, stream: str) -> dict[str, torch.Tensor]:
    """Each argument, stacked by group rank. Providers and modes get the same data."""
    op, ranks, number = OPS[case.op], case.group_size, FORMATS[case.dtype]
    if sample.tiled:
        sample = sample.resized(op.row_axis, min(sample.shape[op.row_axis], TILE_ROWS))
    payload = {}
    for name, argument in op.arguments(sample).items():
        key = f"{case.op}/{case.dtype}/{sample.name}/{name}/{stream}"
        aimed = name == (sample.aim or op.tensors[0])
        sources = 1 if argument.sharded else ranks
        tensors = [
            fill(sample.values, Draw(key, argument.shape, argument.span, number, r, sources), aimed)
            for r in range(sources)
        ]
        stacked = torch.stack(tensors[0].tensor_split(ranks, -1) if argument.sharded else tensors)
        if sample.layouts.get(name) == "broadcast":
            stacked = stacked[:, :1].expand_as(stacked)
        payload[name] = stacked
    return payload
