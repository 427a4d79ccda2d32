"""The kernels as custom ops, and the choice of their tiles."""

import torch
import triton
from torch import Tensor

from bench.providers.portable import kernels

MOST_LANES = 16384
"""A wider group does not fit in registers, and takes two passes."""
SMALL_INPUT = 1 << 21


def tile(elements: int, lanes: int, per_thread: int) -> tuple[int, int]:
    """Groups per program, and warps. A small input is spread thinly, to reach every core."""
    per_thread, least = (4, 512) if elements < SMALL_INPUT else (per_thread, 1024)
    size = max(lanes, least)
    return size // lanes, min(16, size // (32 * per_thread))


def _needs_64_bits(*matrices: Tensor) -> bool:
    reach = (len(m) * max(m.stride(0), m.shape[1]) + m.shape[1] * m.stride(1) for m in matrices)
    return max(reach) >= 1 << 30


@torch.library.custom_op("portable::group_quant", mutates_args=())
def group_quant(x: Tensor, group_size: int, fp8: torch.dtype) -> tuple[Tensor, Tensor]:
    codes, scales = _quantised_like(x, group_size, fp8)
    if x.numel():
        rows, total = x.reshape(-1, x.shape[-1]), scales.numel()
        groups, warps = tile(x.numel(), group_size, per_thread=16)
        kernels.group_quant[(triton.cdiv(total, groups),)](
            rows,
            codes,
            scales,
            total,
            *rows.stride(),
            WIDTH=x.shape[-1],
            SIZE=group_size,
            LARGEST=torch.finfo(fp8).max,
            GROUPS=groups,
            WIDE=_needs_64_bits(rows),
            num_warps=warps,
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
    width, total = x.shape[-1], x.numel() // size
    x, gate = x.reshape(-1, width), gate.reshape(-1, width)
    lanes = min(triton.next_power_of_2(size), MOST_LANES if stage == 0 else 4096)
    groups, warps = tile(x.numel(), lanes, per_thread=min(max(lanes // 64, 8), 32))
    kernels.gated_rms_norm[(triton.cdiv(total, groups),)](
        x,
        gate,
        weight,
        squares,
        output,
        total,
        *x.stride(),
        *gate.stride(),
        1 if weight is None else weight.stride(0),
        1 / span,
        eps,
        PER_ROW=width // size,
        SIZE=size,
        LANES=lanes,
        GROUPS=groups,
        WIDE=_needs_64_bits(x, gate),
        STAGE=stage,
        num_warps=warps,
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
    if squares is None and size > MOST_LANES:
        squares = gated_squares(x, gate, size)
    if squares is None:
        _launch_norm(0, x, gate, size, None, weight, output, span, eps)
    else:
        _launch_norm(2, x, gate, size, squares.contiguous(), weight, output, span, eps)
    return output


group_quant.register_fake(_quantised_like)
gated_squares.register_fake(_squares_like)
gated_rms_norm.register_fake(lambda x, *_: x.new_empty(x.shape))
