"""Imports a provider's libraries once, in the process from which its ranks are forked."""

import gc
import importlib
from collections.abc import Iterable
from pathlib import Path

from bench.runner.rank.state_items import state_items

RUNTIME_NODES = ("/dev/nvidia-uvm", "/dev/kfd", "/dev/neuron")
"""A device's runtime holds these open. Asking a management library for the devices does not."""


def import_for_forks(modules: Iterable[str]) -> bool:
    """Whether ranks that are forked now are as good as those that import the modules themselves.

    A fork inherits neither threads nor a device. And what an import changes in the process would
    no longer be kept from the oracle, which is harmless for the environment alone.
    """
    watched = [item for item in state_items() if item.name != "environment"]
    before = [item.read() for item in watched]
    gc.disable()
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    threads = list(Path("/proc/self/task").iterdir())
    files = [str(descriptor.resolve()) for descriptor in Path("/proc/self/fd").iterdir()]
    return (
        len(threads) == 1
        and not any(file.startswith(RUNTIME_NODES) for file in files)
        and before == [item.read() for item in watched]
    )
