"""The documented limits of vendors' kernels. Adapters refuse by these, never by asking the library:
a library that declines an input which it should take must show up as red."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from bench.inputs.layouts import LAYOUTS
from bench.lazy import torch
from bench.model.domain import Domain, at_least, multiples
from bench.model.errors import Unavailable, Unsupported
from bench.ops.gemm.block_scaled_matmul import BLOCK

if TYPE_CHECKING:
    from torch import Tensor

GPUS = ("cuda", "rocm")
HALF_PRECISION = ("float16", "bfloat16")
POWERS_OF_TWO = tuple(1 << n for n in range(15))
UNCOMPILED = ("eager", "graph")
"""The modes of a kernel that its library hides from the compiler."""

ALIGNED = ("singleton",)
"""The views that PyTorch calls contiguous, and that start at a multiple of 16 bytes."""
CONTIGUOUS = (*ALIGNED, "offset")
ALIGNED_ROWS = (*ALIGNED, "sliced")
SEPARATE_ROWS = (*CONTIGUOUS, "sliced", "padded", "far")
"""For a kernel that takes one stride, and may write through it."""
READABLE_ROWS = (*SEPARATE_ROWS, "broadcast")
NO_BROADCAST = tuple(layout for layout in LAYOUTS if layout != "broadcast")

DENSE = Domain(layouts=CONTIGUOUS)
"""For a kernel that is given no strides."""
DENSE_MATRIX = Domain(layouts=CONTIGUOUS, row_axes=[1])
WHOLE_WORLD = Domain(subgroups=False)
WHOLE_GROUPS = {"width": "group_size"}
CUSTOM_ALL_REDUCE = Domain(
    sizes={"rows": at_least(1)},
    multiple_of={"width": "16 bytes"},
    layouts=CONTIGUOUS,
    world_sizes=(2, 4, 6, 8),
    subgroups=False,
)


def whole_tiles(depth: int, columns: int, /, **others: Sequence[Any]) -> Domain:
    """For a matmul that loads tiles of dense matrices. `others` limits further sizes."""
    sizes = {"depth": multiples(depth), "columns": multiples(columns), **others}
    return Domain(sizes=sizes, layouts=ALIGNED, row_axes=[1])


def whole_blocks(columns: int, **others: Sequence[Any]) -> Domain:
    """For a block-scaled matmul."""
    return whole_tiles(BLOCK, columns, **others)


def strided_rows(*tensors: str, dense: Iterable[str] = ()) -> Domain:
    """For a kernel that is given the stride of the rows of some of its matrices."""
    layouts = dict.fromkeys(tensors, SEPARATE_ROWS) | dict.fromkeys(dense, CONTIGUOUS)
    return Domain(layouts=layouts, row_axes=[1])


def require(condition: bool, limit: str) -> None:
    if not condition:
        raise Unsupported(limit)


def available(condition: bool, lack: str) -> None:
    """For a kernel that this GPU, or this release of the library, does not have."""
    if not condition:
        raise Unavailable(lack)


def compute_capability(major: int, minor: int = 0) -> None:
    present = torch.cuda.get_device_capability() >= (major, minor)
    available(present, f"needs sm_{major}{minor} or later")


def amd_architecture(*prefixes: str) -> None:
    from bench.platforms import current

    available(current().hardware.arch.startswith(prefixes), "has no such kernel for this GPU")


def on_hopper(load: Callable[[], Any]) -> Callable[[], Any]:
    """A setup for a kernel that no other GPU has."""

    def setup() -> Any:
        available(torch.cuda.get_device_capability() == (9, 0), "this kernel is for sm_90")
        return load()

    return setup


def contiguous(x: Tensor) -> None:
    require(x.is_contiguous(), "needs contiguous input")


def at_most_bytes(x: Tensor, most: int) -> None:
    require(x.nbytes <= most, f"takes at most {most:,} bytes")


def aligned(*tensors: Tensor) -> None:
    require(not any(x.data_ptr() % 16 for x in tensors), "needs addresses that are multiples of 16")


def whole_vectors(x: Tensor) -> None:
    require(x.shape[-1] * x.itemsize % 16 == 0, "needs rows of a multiple of 16 bytes")


def whole_vector_strides(x: Tensor) -> None:
    steps = (stride * x.itemsize for stride in x.stride()[:-1])
    require(not any(step % 16 for step in steps), "needs strides that are multiples of 16 bytes")
