import os
from types import SimpleNamespace

import torch
import torch.distributed as dist
from aiter.dist.device_communicators.custom_all_reduce import CustomAllreduce

from bench.providers import pytorch

_communicator = SimpleNamespace(aiter_ar_comm=None)
_USE_AITER = os.environ.get("VLLM_ROCM_USE_AITER") == "1"  # Read once, at import.


def init_distributed_environment(world_size=-1, rank=-1, local_rank=-1, backend="nccl"):
    assert (world_size, rank) == (dist.get_world_size(), dist.get_rank())


def initialize_model_parallel(tensor_model_parallel_size=1):
    if _USE_AITER:
        _communicator.aiter_ar_comm = CustomAllreduce(dist.new_group(backend="gloo"), "cpu")


def get_tp_group():
    return SimpleNamespace(device_communicator=_communicator, device_group=dist.group.WORLD)


def tensor_model_parallel_all_reduce(input_):
    aiter = _communicator.aiter_ar_comm
    total = aiter.custom_all_reduce(input_) if aiter else None
    return pytorch.all_reduce(input_, dist.group.WORLD) if total is None else total


def _collective(name, rows):
    def real(input_: torch.Tensor, dim: int) -> torch.Tensor:
        return getattr(pytorch, name)(input_, dim, dist.group.WORLD)

    op = torch.library.custom_op(f"vllm::{name}", real, mutates_args=())
    op.register_fake(lambda x, dim: x.new_empty(rows(x.shape[0]), x.shape[1]))
    return op


tensor_model_parallel_all_gather = _collective("all_gather", lambda rows: rows * 2)
tensor_model_parallel_reduce_scatter = _collective("reduce_scatter", lambda rows: rows // 2)
