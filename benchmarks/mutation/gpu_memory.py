"""Many workers share one GPU, so the checks that need much of its memory run two at a time."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

SMALL_BYTES = 6 << 30
FOLDER = Path(__file__).parent
"""Two of its files serve as locks, since every worker can open them."""


@contextmanager
def turn_for_large(large: bool) -> Iterator[None]:
    with (FOLDER / "__init__.py").open() as first, (FOLDER / "__main__.py").open() as second:
        while large and not (_locks(first) or _locks(second)):
            time.sleep(0.05)
        yield


def _locks(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def ran_out(message: str) -> bool:
    words = ("out of memory", "outofmemory", "alloc_failed", "free device memory", "no memory")
    return any(word in message.lower() for word in words)
