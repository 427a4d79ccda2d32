"""The kernels as custom ops."""

import torch
import triton
from torch import Tensor

from bench.providers.portable import kernels, tiles

WARP = 64 if torch.version.hip else 32
MOST_HELD = 16384
"""A wider group does not fit in registers, and takes two passes."""
HELD_IN_A_LOOP = 4096


def _launch(
    kernel: triton.JITFunction,
    tile: tiles.Tile,
    size: int,
    matrices: dict[str, Tensor],
    **arguments: object,
) -> None:
    """Run a kernel on all groups of `size` columns. `matrices` holds its inputs of full shape."""
    rows, width = matrices["x"].shape
    total = rows * triton.cdiv(width, size)
    reach = (rows * max(m.stride(0), width) + width * m.stride(1) for m in matrices.values())
    kernel[(triton.cdiv(total, tile.groups),)](
        **matrices,
        **{f"{name}_strides": matrix.stride() for name, matrix in matrices.items()},
        **arguments,
        total=total,
        WIDTH=width,
        SIZE=size,
        GROUPS=tile.groups,
        THREADS=tile.threads,
        VECTOR=tile.vector,
        PEEL=tile.peel,
        WIDE=max(reach) >= 1 << 30,
        num_warps=triton.cdiv(tile.groups * tile.threads, WARP),
    )


def _matrix(x: Tensor) -> Tensor:
    return x.reshape(-1, x.shape[-1])


@torch.library.custom_op("portable::group_quant", mutates_args=())
def group_quant(x: Tensor, group_size: int, fp8: torch.dtype) -> tuple[Tensor, Tensor]:
    codes, scales = _quantised_like(x, group_size, fp8)
    if x.numel():
        _launch(
            kernels.group_quant,
            tiles.for_quantiser(x.numel(), x.shape[-1], group_size, x.itemsize),
            group_size,
            {"x": _matrix(x)},
            codes=codes,
            scales=scales,
            LARGEST=torch.finfo(fp8).max,
        )
    return codes, scales


def _quantised_like(x: Tensor, group_size: int, fp8: torch.dtype) -> tuple[Tensor, Tensor]:
    groups = (x.shape[-1] + group_size - 1) // group_size
    return x.new_empty(x.shape, dtype=fp8), x.new_empty(
        (*x.shape[:-1], groups), dtype=torch.float32
    )


def _launch_norm(
    stage: int,
    x: Tensor,
    gate: Tensor,
    size: int,
    squares: Tensor | None,
    weight: Tensor | None = None,
    output: Tensor | None = None,
    span: int = 1,
    eps: float = 0.0,
) -> None:
    if not x.numel():
        return
    held = size if stage == 0 else min(size, HELD_IN_A_LOOP)
    _launch(
        kernels.gated_rms_norm,
        tiles.for_norm(x.numel(), size, held, x.itemsize),
        size,
        {"x": _matrix(x), "gate": _matrix(gate)},
        weight=weight,
        weight_strides=None if weight is None else (0, weight.stride(0)),
        squares=squares,
        output=output,
        per_span=1 / span,
        eps=eps,
        STAGE=stage,
        HELD=held,
    )


@torch.library.custom_op("portable::gated_squares", mutates_args=())
def gated_squares(x: Tensor, gate: Tensor, size: int) -> Tensor:
    """The sum of h^2 over each run of `size` columns."""
    squares = _squares_like(x, gate, size)
    _launch_norm(1, x, gate, size, squares)
    return squares


def _squares_like(x: Tensor, gate: Tensor, size: int) -> Tensor:
    return x.new_empty((*x.shape[:-1], x.shape[-1] // size), dtype=torch.float32)


@torch.library.custom_op("portable::gated_rms_norm", mutates_args=())
def gated_rms_norm(
    x: Tensor,
    gate: Tensor,
    weight: Tensor,
    squares: Tensor | None,
    size: int,
    span: int,
    eps: float,
) -> Tensor:
    """`squares` gives each run of `size` columns the sum over its group, which is `span` wide."""
    output = x.new_empty(x.shape)
    if squares is None and size > MOST_HELD:
        squares = gated_squares(x, gate, size)
    if squares is None:
        _launch_norm(0, x, gate, size, None, weight, output, span, eps)
    else:
        _launch_norm(2, x, gate, size, squares.contiguous(), weight, output, span, eps)
    return output


group_quant.register_fake(_quantised_like)
gated_squares.register_fake(_squares_like)
gated_rms_norm.register_fake(lambda x, *_: x.new_empty(x.shape))
