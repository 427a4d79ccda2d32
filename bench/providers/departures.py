"""Departures from the contracts that the kernels of several libraries share."""

from typing import Any

from bench.lazy import torch

IN_PLACE = {"in_place": True}
NO_SCALE_FLOOR = {"scale_floor": 2.0**-149}
"""A scale follows its peak all the way down. That it then reaches 0 is still red."""


def fp8_matmul() -> dict[str, Any]:
    """The FP8 tensor cores of Ada and Hopper keep 14 bits of each addend."""
    narrow = torch.version.cuda and torch.cuda.get_device_capability() < (10, 0)
    return {"fp8_accumulator_bits": 14} if narrow else {}
