"""A case that must fail: one element is wrong, on the last rank only."""

import torch
import torch.distributed as dist

from bench.model.cases import Case, Sample
from bench.registry import Provider


def _all_reduce_of_zeros(x: torch.Tensor, group: dist.ProcessGroup) -> torch.Tensor:
    error = torch.zeros(x.shape, dtype=x.dtype)
    if group.rank() == group.size() - 1:
        error[-1] = 2.0**-20
    return x + error.to(x.device)


PROVIDER = Provider("all_reduce", "<canary>", _all_reduce_of_zeros)


def case(world_size: int) -> Case:
    sample = Sample((8,), values="blank")
    return Case(PROVIDER.op, PROVIDER.name, "float32", "eager", world_size, sample)
