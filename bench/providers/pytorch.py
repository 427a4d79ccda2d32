"""`torch`: plain PyTorch ops, and the collectives of the platform's own backend."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from bench.lazy import torch
from bench.model.departures import Departures
from bench.registry import provider

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup


@provider("all_reduce", name="torch")
def all_reduce(x: Tensor, group: ProcessGroup) -> Tensor:
    total = x.clone(memory_format=torch.contiguous_format)
    torch.distributed.all_reduce(total, group=group)
    return total


@provider("all_gather", name="torch")
def all_gather(x: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    shard = x.movedim(dim, 0).contiguous()
    whole = shard.new_empty((shard.shape[0] * group.size(), *shard.shape[1:]))
    if hasattr(torch.distributed, "all_gather_single"):  # Its name since PyTorch 2.13.
        torch.distributed.all_gather_single(whole, shard, group=group)
    else:
        torch.distributed.all_gather_into_tensor(whole, shard, group=group)
    return whole.movedim(0, dim)


@provider("reduce_scatter", name="torch")
def reduce_scatter(x: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    whole = x.movedim(dim, 0).contiguous()
    shard = whole.new_empty((whole.shape[0] // group.size(), *whole.shape[1:]))
    if hasattr(torch.distributed, "reduce_scatter_single"):
        torch.distributed.reduce_scatter_single(shard, whole, group=group)
    else:
        torch.distributed.reduce_scatter_tensor(shard, whole, group=group)
    return shard.movedim(0, dim)


@provider("matmul_reduce_scatter", name="torch")
def matmul_reduce_scatter(a: Tensor, b: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    return reduce_scatter(a @ b, dim, group)


@provider("all_gather_matmul", name="torch")
def all_gather_matmul(a: Tensor, b: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    return all_gather(a, dim, group) @ b


def platform_fp8() -> tuple[torch.dtype, float]:
    from bench.platforms import current

    departures = Departures.of(current().hardware.departures)
    return getattr(torch, departures.fp8_dtype), departures.fp8_max


@provider("group_quant", name="torch", factory=True)
def group_quant(*_: object) -> Callable[[Tensor, int], tuple[Tensor, Tensor]]:
    fp8, largest = platform_fp8()

    def quantise(x: Tensor, group_size: int) -> tuple[Tensor, Tensor]:
        width = x.shape[-1]
        padded = torch.nn.functional.pad(x, (0, -width % group_size)) if width % group_size else x
        groups = padded.reshape(*x.shape[:-1], -(-width // group_size), group_size).float()
        scales = groups.abs().amax(-1).clamp_min(1e-10) / largest
        # Cast before flattening, so that Inductor can fuse it all into one kernel.
        codes = (groups / scales.unsqueeze(-1)).clamp_(-largest, largest).to(fp8).flatten(-2)
        return codes[..., :width] if width % group_size else codes, scales

    return quantise


class Pieces:
    """Cuts a shard into the widest runs of columns that cross no group's edge."""

    def __init__(self, x: Tensor, n_groups: int, group: ProcessGroup) -> None:
        width = x.shape[-1]
        self.span = width * group.size() // n_groups
        self.size = math.gcd(width, self.span)
        self.straddle = self.size < self.span
        self._n_groups, self._group = n_groups, group
        starts = torch.arange(0, width, self.size) + group.rank() * width
        self._owners = (starts // self.span).to(x.device)

    def group_sums(self, sums: Tensor) -> Tensor:
        """From each piece's own sum, the sum over its whole group."""
        shape = (*sums.shape[:-1], self._n_groups, self.span // self.size)
        return (
            all_gather(sums, -1, self._group).reshape(shape).sum(-1).index_select(-1, self._owners)
        )


@provider("gated_rms_norm", name="torch", factory=True)
def gated_rms_norm(
    x: Tensor, gate: Tensor, weight: Tensor, n_groups: int, eps: float, group: ProcessGroup
) -> Callable[..., Tensor]:
    pieces = Pieces(x, n_groups, group)

    def normalise(x: Tensor, gate: Tensor, weight: Tensor, *_: object) -> Tensor:
        h = torch.nn.functional.silu(gate.float()).mul_(x)
        h = h.reshape(*x.shape[:-1], x.shape[-1] // pieces.size, pieces.size)
        squares = h.square().sum(-1)
        if pieces.straddle:
            squares = pieces.group_sums(squares)
        h = h * torch.rsqrt(squares / pieces.span + eps).unsqueeze(-1)
        return h.mul_(weight.reshape(h.shape[-2:])).to(x.dtype).flatten(-2)

    return normalise
