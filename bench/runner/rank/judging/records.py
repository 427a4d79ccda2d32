"""What a call returned, and bringing that to the host."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import torch

from bench.inputs.oracle import Payload
from bench.inputs.placement import ALIGNMENT
from bench.model.cases import Shape
from bench.ops.contract import round_up

FETCHED_BYTES = 1 << 20
"""Larger results are compared where they are."""


@dataclass
class Record:
    """What one call returned."""

    payload: Payload
    first_seen: list[torch.Tensor]
    """Copies made as soon as the call returned."""
    kept: list[torch.Tensor]
    """The results themselves, of as many as must stay valid."""
    strides: list[Shape]
    devices: list[torch.device]


def on_host(records: Sequence[Record], device: torch.device) -> Sequence[Record]:
    """Small results leave the device in one copy, since each waits for this process's turn."""
    results = [each for record in records for each in record.first_seen + record.kept]
    *starts, size = accumulate((round_up(each.nbytes, ALIGNMENT) for each in results), initial=0)
    if not 0 < size <= FETCHED_BYTES or any(each.device != device for each in results):
        return records

    def slots(block: torch.Tensor) -> list[torch.Tensor]:
        return [
            block[start : start + each.nbytes].view(each.dtype).view(each.shape)
            for start, each in zip(starts, results, strict=True)
        ]

    block = torch.zeros(size, dtype=torch.uint8, device=device)
    for slot, result in zip(slots(block), results, strict=True):
        slot.copy_(result)
    copies = iter(slots(block.cpu()))
    return [
        replace(
            record,
            first_seen=[next(copies) for _ in record.first_seen],
            kept=[next(copies) for _ in record.kept],
        )
        for record in records
    ]
