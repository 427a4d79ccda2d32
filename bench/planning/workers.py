"""Plans several ops at once, since each is pure Python and needs nothing of the others."""

import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from bench.ops import OPS
from bench.system.process_tree import on_parent_death

MOST_WORKERS = 8
"""With more, the dearest op alone decides the time."""

T = TypeVar("T")


def usual_workers() -> int:
    return min(len(os.sched_getaffinity(0)), MOST_WORKERS)


def for_each_op(plan: Callable[[str], T], ops: Sequence[str], workers: int) -> dict[str, T]:
    """A plug-in's op stays in this process: its planning may run torch, which a fork can hang."""
    forked = [op for op in ops if OPS[op].built_in]
    found: dict[str, T] = {}
    if (workers := min(workers, len(forked))) > 1:
        fork = multiprocessing.get_context("fork")
        with ProcessPoolExecutor(workers, fork, _end_with_parent) as pool:
            found.update(zip(forked, pool.map(plan, forked), strict=True))
    return {op: found[op] if op in found else plan(op) for op in ops}


def _end_with_parent() -> None:
    on_parent_death(signal.SIGKILL)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)


@contextmanager
def no_garbage_collection() -> Iterator[None]:
    """A plan keeps millions of objects, and searching them for cycles takes a third of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # This makes them old, or they would be searched once in each generation.
        gc.unfreeze()
        if was_enabled:
            gc.enable()
