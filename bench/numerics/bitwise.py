"""Compares tensors bit for bit, and waits for a device as seldom as it can."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import TypeAlias

from bench.lazy import torch

Flag: TypeAlias = "bool | torch.Tensor"
"""An answer that may still be on its device. Reading it waits for this process's turn there."""

_INTEGERS = {1: "int8", 2: "int16", 4: "int32", 8: "int64"}
_LARGE = 1 << 14
"""Elements, from which it pays to look for a view that is quicker to compare."""
_memcmp = ctypes.PyDLL(None).memcmp
_memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


def as_integers(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(getattr(torch, _INTEGERS[tensor.itemsize]))


def _host_address(tensor: torch.Tensor) -> int:
    """Of a tensor that is one run of the host's bytes. Any other has 0."""
    plain = type(tensor) is torch.Tensor and tensor.is_cpu and tensor.is_contiguous()
    return tensor.data_ptr() if plain else 0


def _fills_words(tensor: torch.Tensor) -> bool:
    """Whether each row is a run of whole int64s."""
    *steps, last = tensor.stride()
    extents = math.gcd(tensor.shape[-1], tensor.storage_offset(), *steps)
    return last == 1 and not (extents * tensor.itemsize) % 8


def differ(first: torch.Tensor, second: torch.Tensor) -> Flag:
    if first.shape != second.shape or first.itemsize != second.itemsize:
        return True
    if not first.is_cpu:
        return (as_integers(first) != as_integers(second)).any()
    # On a CPU, torch compares one element at a time.
    if first.numel() > _LARGE and not (first.is_contiguous() and second.is_contiguous()):
        order = sorted(range(first.ndim), key=first.stride, reverse=True)
        first, second = first.permute(order), second.permute(order)
        if _fills_words(first) and _fills_words(second):
            first, second = first.view(torch.int64), second.view(torch.int64)
    if (one := _host_address(first)) and (other := _host_address(second)):
        return bool(_memcmp(one, other, first.nbytes))
    return not torch.equal(as_integers(first), as_integers(second))


def unlike(first: torch.Tensor, second: torch.Tensor) -> Flag:
    """Whether they differ in dtype, device or bits."""
    return first.dtype != second.dtype or first.device != second.device or differ(first, second)


def any_raised(flags: Sequence[Flag]) -> bool:
    """Those that are on the device are read together."""
    pending = [flag for flag in flags if not isinstance(flag, bool)]
    if not pending:
        return any(flags)
    read = torch.stack([flag.to(pending[0].device) for flag in pending]).tolist()
    return any(read) or any(flag is True for flag in flags)


def same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    return not differ(first, second)


def identical(first: torch.Tensor, second: torch.Tensor) -> bool:
    return not unlike(first, second)
