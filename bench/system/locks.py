"""Locks on files. Each ends when its file is closed, and so at the latest with its process."""

import fcntl
from typing import IO, Any


def try_lock(file: IO[Any] | int, shared: bool = False) -> bool:
    """Without waiting. False if another holds it."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
