"""Many workers share one GPU, so the checks that need much of its memory take turns."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SMALL_BYTES = 6 << 30


@contextmanager
def turn_for_large(large: bool) -> Iterator[None]:
    with Path(__file__).open() as lock:
        if large:
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def ran_out(message: str) -> bool:
    words = ("out of memory", "outofmemory", "alloc_failed", "free device memory", "no memory")
    return any(word in message.lower() for word in words)
