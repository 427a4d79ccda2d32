"""Normalisation."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from bench.lazy import torch
from bench.providers.pytorch.collectives import all_gather
from bench.registry import provider

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup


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


@provider("add_rms_norm", name="torch")
def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    h = x.float() + residual
    scale = torch.rsqrt(h.square().mean(-1, keepdim=True) + eps)
    return (h * scale).mul_(weight).to(x.dtype), h.to(x.dtype)
