"""The collectives of the platform's own backend."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bench.lazy import torch
from bench.providers import limits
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


@provider("all_to_all", name="torch")
def all_to_all(x: Tensor, send: list[int], receive: list[int], group: ProcessGroup) -> Tensor:
    received = x.new_empty((sum(receive), *x.shape[1:]))
    if x.device.type == "xla":
        limits.require(len({*send, *receive}) == 1, "torch-xla takes only even splits")
        limits.require(not getattr(group, "_mesh", None), "torch-xla exchanges within the world")
        send = receive = []
    torch.distributed.all_to_all_single(received, x.contiguous(), receive, send, group=group)
    return received


@provider("matmul_reduce_scatter", name="torch")
def matmul_reduce_scatter(a: Tensor, b: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    return reduce_scatter(a @ b, dim, group)


@provider("all_gather_matmul", name="torch")
def all_gather_matmul(a: Tensor, b: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    return all_gather(a, dim, group) @ b
