"""What a run's results depend on. Results are put together only if all of it is the same."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from bench.host.store.record import RunRecord
from bench.model.words import first_few
from bench.system.harness import digest_of
from bench.system.plugin_files import plugin_files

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

T = TypeVar("T")


def _source_files(root: Path) -> Iterator[Path]:
    for folder, below, names in os.walk(root):
        below[:] = [name for name in below if name not in _NOT_SOURCES and not name.startswith(".")]
        if "environment.json" in names:  # A run that is kept in a working copy.
            below.clear()
            continue
        paths = (Path(folder, name) for name in names)
        yield from (p for p in paths if p.suffix in _SOURCE_SUFFIXES and p.is_file())


def _needed_by(plugins: Sequence[str]) -> dict[Path, list[Path]]:
    """The user's other files, grouped by the file or folder at the top of a plug-in's copy."""
    groups: dict[Path, list[Path]] = {}
    own = {Path(plugin).resolve() for plugin in plugins}
    for plugin in plugins:
        for name, path in plugin_files(Path(plugin)).items():
            if path not in own:
                top = [path, *path.parents][name.count("/")]
                groups.setdefault(top, []).append(path)
    return groups


def file_digests(plugins: Sequence[str]) -> list[tuple[str, str]]:
    """Of the plug-ins, and the files that they need."""
    digests = [(f"plug-in {path.name}", digest_of(path, [path])) for path in map(Path, plugins)]
    for top, files in _needed_by(plugins).items():
        what = "package" if top.is_dir() else "module" if top.suffix == ".py" else "file"
        digests.append((f"{what} {top.name}", digest_of(top, files)))
    return digests


def source_digests(plugins: Sequence[str], mounts: Sequence[Path] = ()) -> dict[str, str]:
    """Of those files, and of all sources in a mounted folder or in a package that they import."""
    packages = [top for top in _needed_by(plugins) if (top / "__init__.py").is_file()]
    folders = dict.fromkeys([*map(Path.resolve, mounts), *packages])
    digests = [
        (f"working copy {path.name}", digest_of(path, _source_files(path))) for path in folders
    ]
    return by_name(file_digests(plugins) + digests)


def by_name(digests: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Since two machines may keep the same files in different folders."""
    joined: dict[str, str] = {}
    for name, digest in digests:
        joined[name] = f"{joined[name]}+{digest}" if name in joined else digest
    return joined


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


def stack_of(record: RunRecord) -> dict[str, object]:
    """The facts that could explain a change, but for packages and variables."""
    return machine_facts(record) | {
        "devices": record.hardware and record.hardware.devices,
        "kernel": record.kernel or None,
        "base image": record.image and record.image.base,
        "image": record.image and record.image.id,
        "accel-bench": record.bench_version or None,
    }


def changed_between(old: RunRecord, new: RunRecord) -> dict[str, str]:
    """Each fact that differs between two runs, by name, in words."""

    def facts(record: RunRecord) -> dict[str, object]:
        if not (old.harness and new.harness):  # Format 1 noted less.
            env = {k: v for k, v in record.env.items() if k in record.variables}
            record = replace(record, harness="-", sources={}, secrets={}, settings={"env": env})
        return stack_of(record) | all_facts(record)

    return {change[0]: _described(*change) for change in changed_facts(facts(old), facts(new))}


def stack_settings(record: RunRecord) -> dict[str, str]:
    """The runner's variables, but for those that only say which devices it was given."""
    return {k: v for k, v in record.variables.items() if not k.endswith("_VISIBLE_DEVICES")}


def changed_facts(
    old: Mapping[str, T], new: Mapping[str, T]
) -> list[tuple[str, T | None, T | None]]:
    """The name of each fact that differs, with its old and its new value."""
    facts = ((name, old.get(name), new.get(name)) for name in {**old, **new})
    return [(name, before, after) for name, before, after in facts if before != after]


def differences(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    return [_described(*change) for change in changed_facts(old, new)]


def _described(name: str, before: object, after: object) -> str:
    if name.startswith("secret "):
        return f"{name}: {'changed' if before and after else 'set' if after else 'unset'}"
    return f"{name}: {_shown(before)} -> {_shown(after)}"


def _shown(value: object) -> str:
    return "none" if value is None else str(value) or "''"


def mixture(old: Mapping[str, object], new: Mapping[str, object]) -> str:
    """The differences in one line; empty if there are none."""
    return "; ".join(first_few(differences(old, new)))
