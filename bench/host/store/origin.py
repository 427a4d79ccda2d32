"""What a run's results depend on. Results are put together only if all of it is the same."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import bench
from bench.host.store.record import RunRecord

_SOURCE_SUFFIXES = {
    *(".py", ".pyx", ".c", ".cc", ".cpp", ".cu", ".hip", ".h", ".hpp", ".cuh", ".inl", ".s"),
    *(".jinja", ".csv", ".json"),
}
_NOT_SOURCES = {"build", "runs", "__pycache__"}
_FREE_SETTINGS = {
    *("env", "base", "devices", "cdi", "timeout", "retries", "memory", "shm_size", "secrets"),
    "shipped_known_failures",
}
"""These are compared by their effect, or decide only where and whether a case can finish."""
MOST_NAMED = 5


def _digest(root: Path, files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(files):
        digest.update(bytes(path.relative_to(root)) + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:12]


def _source_files(root: Path, skipped: set[str]) -> Iterator[Path]:
    for folder, below, names in os.walk(root):
        below[:] = [name for name in below if name not in skipped and not name.startswith(".")]
        if "environment.json" in names:  # A run that is kept in a working copy.
            below.clear()
            continue
        paths = (Path(folder, name) for name in names)
        yield from (p for p in paths if p.suffix in _SOURCE_SUFFIXES and p.is_file())


def harness_digest() -> str:
    package = Path(bench.__file__).parent
    return _digest(package, _source_files(package, {"host", "__pycache__"}))


def source_digests(plugins: Sequence[str], mounts: Sequence[Path] = ()) -> dict[str, str]:
    """By name, since two machines may keep the same files in different folders."""
    digests = [(f"plug-in {path.name}", _digest(path, [path])) for path in map(Path, plugins)]
    digests += [
        (f"working copy {path.name}", _digest(path, _source_files(path, _NOT_SOURCES)))
        for path in map(Path.resolve, mounts)
    ]
    by_name: dict[str, str] = {}
    for name, digest in digests:
        by_name[name] = f"{by_name[name]}+{digest}" if name in by_name else digest
    return by_name


def secret_mark(name: str, value: str) -> str:
    """Sixteen bits tell that a value changed, and are too few to confirm a guess at it."""
    return hashlib.scrypt(os.fsencode(value), salt=name.encode(), n=4096, r=8, p=1, dklen=2).hex()


def requested_facts(record: RunRecord) -> dict[str, object]:
    """What is known before anything starts."""
    settings = {k: v for k, v in (record.settings or {}).items() if k not in _FREE_SETTINGS}
    return {
        "accel-bench's code": record.harness or f"release {record.bench_version}",
        **record.sources,
        **{f"${name}": value for name, value in record.env.items()},
        **{f"secret ${name}": mark for name, mark in record.secrets.items()},
        **{f"setting {name}": value for name, value in settings.items()},
    }


def machine_facts(record: RunRecord) -> dict[str, object]:
    hardware, image, torch = record.hardware, record.image, record.torch
    return {
        "device": hardware and hardware.name,
        "arch": hardware and hardware.arch,
        "driver": (hardware and hardware.driver) or None,
        "base digest": image and (image.base_digest or image.base_id),
        "image tag": image and image.tag,
        "python": record.python or None,
        "torch build": torch and torch.version,
        "cuda": torch and torch.cuda,
        "hip": torch and torch.hip,
    }


def all_facts(record: RunRecord) -> dict[str, object]:
    return {
        **machine_facts(record),
        **{f"package {name}": version for name, version in record.packages.items()},
        **{f"${name}": value for name, value in stack_settings(record).items()},
        **requested_facts(record),
    }


def stack_settings(record: RunRecord) -> dict[str, str]:
    """The runner's variables, but for those that only say which devices it was given."""
    return {k: v for k, v in record.variables.items() if not k.endswith("_VISIBLE_DEVICES")}


def differences(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    found = []
    for name in {**old, **new}:
        before, after = old.get(name), new.get(name)
        if before == after:
            continue
        if name.startswith("secret "):
            found.append(
                f"{name}: {'changed' if before and after else 'set' if after else 'unset'}"
            )
        else:
            found.append(f"{name}: {_shown(before)} -> {_shown(after)}")
    return found


def _shown(value: object) -> str:
    return "none" if value is None else str(value) or "''"


def mixture(old: Mapping[str, object], new: Mapping[str, object]) -> str:
    """The differences in one line; empty if there are none."""
    found = differences(old, new)
    more = [f"and {len(found) - MOST_NAMED} more"] if len(found) > MOST_NAMED else []
    return "; ".join(found[:MOST_NAMED] + more)
