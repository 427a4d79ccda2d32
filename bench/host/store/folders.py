"""Where runs are kept, and how their files are written."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from bench.model.errors import UsageError
from bench.system.locks import try_lock

_NIGHTS = Path("runs/nightly")
LOCK = ".lock"


def runs_folder(nightly: bool) -> Path:
    return _NIGHTS if nightly else _NIGHTS.parent


def earlier_nights(folder: Path) -> list[Path]:
    """The newest first. A run that is not kept among the nights has none."""
    parent = folder.absolute().parent
    nights = (
        [night.resolve() for night in dated_runs(parent)] if parent.name == _NIGHTS.name else []
    )
    return nights[nights.index(folder.resolve()) + 1 :] if folder.resolve() in nights else []


def target_folders(folder: Path) -> list[Path]:
    found = [*folder.glob("environment.json"), *folder.glob("*/environment.json")]
    return sorted(path.parent for path in found)


def dated_runs(parent: Path) -> list[Path]:
    """The newest first."""
    folders = [folder for folder in parent.glob("[0-9]*Z*") if target_folders(folder)]
    return sorted(folders, key=lambda f: (f.name.partition("Z")[0], len(f.name), f.name))[::-1]


def latest_run(nightly: bool) -> Path:
    parent = runs_folder(nightly)
    for folder in dated_runs(parent):
        return folder
    raise UsageError(f"{parent} holds no run; name the run's folder")


def new_run_folder(parent: Path) -> Path:
    """A dated folder that no other run has."""
    parent.mkdir(parents=True, exist_ok=True)
    stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H-%M-%SZ")
    for number in itertools.count(1):
        folder = parent / (stamp if number == 1 else f"{stamp}-{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


@contextmanager
def hold_folder(folder: Path) -> Iterator[None]:
    """The lock dies with its process."""
    with (folder / LOCK).open("a") as file:
        if not try_lock(file):
            raise UsageError(f"another process is still writing {folder}")
        yield


def write_atomically(path: Path, text: str) -> None:
    """A full disk or a kill leaves the earlier version whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, "utf-8", errors="backslashreplace")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
