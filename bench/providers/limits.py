"""The documented limits of vendors' kernels. Adapters refuse by these, never by asking the library:
a library that declines an input which it should take must show up as red."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bench.lazy import torch
from bench.model.errors import Unavailable, Unsupported

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup

GPUS = ("cuda", "rocm")
HALF_PRECISION = ("float16", "bfloat16")
UNCOMPILED = ("eager", "graph")
"""The modes of a kernel that its library hides from the compiler."""


def require(condition: bool, limit: str) -> None:
    if not condition:
        raise Unsupported(limit)


def available(condition: bool, lack: str) -> None:
    """For a kernel that this GPU, or this release of the library, does not have."""
    if not condition:
        raise Unavailable(lack)


def whole_groups(x: Tensor, group_size: int) -> None:
    require(x.shape[-1] % group_size == 0, "needs a width that the group size divides")


def contiguous(x: Tensor) -> None:
    require(x.is_contiguous(), "needs contiguous input")


def whole_world(group: ProcessGroup) -> None:
    require(group.size() == torch.distributed.get_world_size(), "is set up for the whole world")


def custom_all_reduce(x: Tensor, group: ProcessGroup, most_bytes: int) -> None:
    whole_world(group)
    contiguous(x)
    require(group.size() in (2, 4, 6, 8), "needs 2, 4, 6 or 8 ranks")
    size = x.numel() * x.element_size()
    require(size % 16 == 0, "needs a multiple of 16 bytes")
    require(0 < size <= most_bytes, f"takes 16 to {most_bytes} bytes")


def dense_matrix(x: Tensor) -> None:
    contiguous(x)
    require(x.ndim == 2, "needs a matrix")


def contiguous_rows(x: Tensor) -> None:
    """For a kernel that takes one stride, and may write through it."""
    apart = x.ndim == 2 and x.stride(1) == 1 and x.stride(0) >= x.shape[1]
    require(apart, "needs a matrix with separate, contiguous rows")


def aligned(*tensors: Tensor) -> None:
    require(not any(x.data_ptr() % 16 for x in tensors), "needs addresses that are multiples of 16")


def whole_vectors(x: Tensor) -> None:
    require(x.shape[-1] * x.itemsize % 16 == 0, "needs rows of a multiple of 16 bytes")


def positive_strides(*tensors: Tensor) -> None:
    require(all(0 not in x.stride() for x in tensors), "assumes that no stride is 0")
