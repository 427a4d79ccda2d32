"""Imports a provider's libraries once, in the process from which its ranks are forked."""

import gc
import importlib
import threading
from collections.abc import Iterable

from bench.platforms.runtimes import has_opened_device
from bench.runner.rank.state_items import state_items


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
    return (
        threading.active_count() == 1
        and not has_opened_device()
        and before == [item.read() for item in watched]
    )
