"""The native Neuron backend on a CPU. A core belongs to one process until that process exits."""

import fcntl
import os
from pathlib import Path

import torch
import torch.distributed as dist

from bench.platforms.neuron import NeuronNative

NeuronNative.device = property(lambda self: torch.device("cpu"), lambda self, device: None)
torch.utils.rename_privateuse1_backend("neuron")
_cores = []


def _create(store, rank, size, timeout):
    assert "--auto-cast=none" in os.environ["NEURON_CC_FLAGS"]
    assert "--logical-nc-config=2" in os.environ["NEURON_CC_FLAGS"]
    if not _cores:
        assert int(os.environ["LOCAL_WORLD_SIZE"]) == size
        core = Path(os.environ["BENCH_HOST_ROOT"], f"core{os.environ['LOCAL_RANK']}")
        _cores.append(os.open(core, os.O_CREAT))
        fcntl.flock(_cores[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
    return dist.ProcessGroupGloo(store, rank, size, timeout)


dist.Backend.register_backend("neuron", _create, devices=["cpu"])


def synchronize():
    assert _cores, "the runtime must not be opened before init_process_group"


def get_fallback_ops():
    return os.environ.get("FALLS_BACK", "").split()


def clear_op_tracking():
    pass
