"""Compile caches that outlive a run. This is every image's entry point: caches.py COMMAND...

    VOLUME/<user id>/<slot>/headers/      Inductor's precompiled headers
    VOLUME/<user id>/<slot>/<key>/        everything else, for one state of the user's own code

A run holds a slot alone, so whatever lock or half-written file it finds there is debris. This
file is copied into the stack, so it imports nothing of the bench.
"""

import fcntl
import getpass
import hashlib
import importlib.util
import itertools
import os
import re
import shutil
import signal
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

VOLUME = Path("/var/cache/accel-bench")
WORK = Path("/work")
"""Where working copies are mounted."""
FILES = Path("/opt/accel-bench-files")
"""Where plug-ins and other files are copied to."""
FOLDERS = {
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
    "AITER_JIT_DIR": "aiter",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
    "NEURON_COMPILE_CACHE_URL": "neuron",
    "TORCH_NEURONX_NEFF_CACHE_DIR": "neuron-neff",
    "TORCH_NEURONX_HLO_CACHE_DIR": "neuron-hlo",
}
CURRENT = "BENCH_COMPILE_CACHE"
"""The variable that names the cache which this process and its children hold."""
KEPT = 4
"""How many states of the user's code keep their caches."""

_STOCK = "stock"
_BUILD_SETTING = re.compile(r"AITER_\w+|GPU_ARCHS|ENABLE_CK|ENABLE_ROPE_\w+|CK_DIR")
"""AITER finds a module by its name alone, whatever it was built with."""
_DEBRIS = re.compile(r".*\.lock|lock|lock_\w+(\.steal)?|model\.log")
"""model.log is a failure that Neuron would replay, though the compiler may have been killed."""
_ORDERS = (".txt", ".json")
"""Files that the host writes to say what to run."""


def claim_slot(home: Path) -> Path:
    """It is held until this process and those that it forks or becomes have ended."""
    home.mkdir(mode=0o700, exist_ok=True)
    if home.lstat().st_uid != os.getuid():
        raise PermissionError(f"{home} belongs to another user")
    for number in itertools.count():
        slot = home / str(number)
        slot.mkdir(exist_ok=True)
        descriptor = os.open(slot, os.O_RDONLY)
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.set_inheritable(descriptor, True)
            break
        os.close(descriptor)
    return slot


def _files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - {".git", "__pycache__"})
        yield from (Path(parent, name) for name in sorted(names))


def _is_half_written(path: Path) -> bool:
    """Compilers write in place, and the libraries take any file that exists for finished."""
    if path.suffix in (".py", ".json", ".cpp", ".h", ".neff"):  # Renamed, but not synced.
        return path.stat().st_size == 0 and path.name != "__init__.py"
    if path.suffix not in (".so", ".o", ".cubin", ".hsaco", ".gch") or path.is_symlink():
        return False
    with path.open("rb") as file:
        header = file.read(64)
    # A linker writes the header last, and GCC marks a precompiled header until it is done.
    if len(header) < 64 or not any(header) or header.startswith(b"gpcWrite"):
        return True
    if not header.startswith(b"\x7fELF\x02\x01"):
        return False
    table, entry_size, entries = struct.unpack_from("<Q10xHH", header, 40)
    return bool(path.stat().st_size < table + entry_size * entries)


def clear_debris(folder: Path) -> None:
    """Only while nothing compiles into this folder."""
    for path in _files(folder):
        with suppress(FileNotFoundError):
            if _DEBRIS.fullmatch(path.name):
                path.unlink()
            elif _is_half_written(path):
                shutil.rmtree(path.parent)  # With the files that would vouch for it.


def code_key(copied: Path, mounted: Path) -> str:
    """Changes with any edit to a plug-in or a working copy, which a library's key might miss."""
    facts: list[object] = [v for v in sorted(os.environ.items()) if _BUILD_SETTING.fullmatch(v[0])]
    code = [path for path in _files(copied) if path.suffix not in _ORDERS]
    facts += sorted(hashlib.sha256(path.read_bytes()).digest() for path in code)
    for path in _files(mounted):
        with suppress(OSError):
            status = path.stat()
            facts.append((str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16] if facts else _STOCK


def open_cache(slot: Path, key: str) -> Path:
    cache = slot / key
    cache.mkdir(exist_ok=True)
    os.utime(cache)
    edited = sorted(slot.glob("[0-9a-f]" * 16), key=lambda path: -path.stat().st_mtime_ns)
    for old in edited[KEPT:]:
        # Out of reach first: a kill must not leave half of a cache under its name.
        shutil.rmtree(slot / "old", ignore_errors=True)
        shutil.rmtree(old.rename(slot / "old"), ignore_errors=True)
    clear_debris(cache)
    cache.mkdir(exist_ok=True)
    return cache


def export(cache: Path, variables: Iterable[str]) -> None:
    """A variable that the target sets stays as it is."""
    os.environ[CURRENT] = str(cache)
    for variable in variables:
        os.environ.setdefault(variable, str(cache / FOLDERS[variable]))


def _offer_prebuilt_modules(folder: Path) -> None:
    """With AITER_JIT_DIR, AITER looks nowhere else. A working copy's modules may be stale."""
    aiter = importlib.util.find_spec("aiter")
    if aiter and aiter.origin and not Path(aiter.origin).is_relative_to(WORK):
        folder.mkdir(exist_ok=True)
        for module in Path(aiter.origin).parent.glob("jit/*.so"):
            with suppress(FileExistsError):
                (folder / module.name).symlink_to(module)


def _link(name: Path, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    name.parent.mkdir(exist_ok=True)
    if name.is_symlink():  # The container was restarted.
        name.unlink()
    with suppress(FileExistsError):
        name.symlink_to(folder)
    return name


def main() -> None:
    try:
        slot = claim_slot(VOLUME / str(os.getuid()))
        cache = open_cache(slot, code_key(FILES, WORK))
        clear_debris(slot / "headers")
        _offer_prebuilt_modules(cache / FOLDERS["AITER_JIT_DIR"])
        # Under one name in every container, so that two runs record the same settings.
        export(_link(Path("/tmp/compile-cache"), cache), FOLDERS)
        with suppress(KeyError, OSError):  # No variable moves these. A user may have no name.
            inductor = Path(os.environ.get("TMPDIR", "/tmp"), f"torchinductor_{getpass.getuser()}")
            _link(inductor / "precompiled_headers", slot / "headers")
    except OSError as error:
        sys.exit(f"cannot use the compile cache: {error}")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(sys.argv[1], sys.argv[1:])
    except OSError as error:
        print(f"cannot start {sys.argv[1]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main()
