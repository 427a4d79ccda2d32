"""The compile caches that are kept outside any image, each in a slot that a run holds."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench.host.pruning.items import Item, last_written, size_of
from bench.model.errors import UsageError
from bench.system.locks import try_lock


@contextmanager
def _held(slot: Path) -> Iterator[None]:
    descriptor = os.open(slot, os.O_RDONLY)
    try:
        if not try_lock(descriptor):
            raise UsageError("a run holds it")
        yield
    finally:
        os.close(descriptor)


def slot_items(home: Path, before: float) -> Iterator[Item]:
    if home.is_symlink() or not home.is_dir() or home.stat().st_uid != os.getuid():
        return
    for slot in sorted(home.iterdir()):
        if slot.name.isdigit() and not slot.is_symlink() and (size := size_of(slot)):
            try:
                with _held(slot):
                    kept = "it is new" if last_written(slot) >= before else ""
            except UsageError as error:
                kept = str(error)
            yield Item(str(slot), partial(_empty, slot), kept, size)


def _empty(slot: Path) -> None:
    """The slot itself stays, since it is the lock."""
    with _held(slot):
        for cache in filter(Path.is_dir, slot.iterdir()):
            shutil.rmtree(cache)
