"""Says what is wrong with a host, and how to mend it."""

import importlib.metadata
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from bench.host.engine import engine
from bench.host.hardware import VENDORS, choices, host_root
from bench.host.hardware.leases import passthrough_of
from bench.host.images import find, stack_files
from bench.host.matrix import Target
from bench.host.request import Request
from bench.host.terminal import Terminal
from bench.model.errors import BenchError, Exit, InfrastructureError

Check = Callable[[], str]
"""Returns what it found, or raises what is wrong."""


def doctor(requests: Sequence[Request]) -> Exit:
    """With no target named, only what `local` needs can fail the host."""
    terminal, code = Terminal(), Exit.GREEN
    for request in requests:
        terminal.print(request.name, "bold")
        for name, check, vital in _checks(request.target):
            try:
                terminal.print(f"  ok    {name}: {check()}", "green")
            except BenchError as error:
                terminal.print(
                    f"  {'FAIL' if vital else 'note'}  {name}: {error}", "red" if vital else ""
                )
                code = Exit.INFRASTRUCTURE if vital else code
    return code


def _checks(target: Target | None) -> Iterator[tuple[str, Check, bool]]:
    yield "disk", partial(_free, Path.cwd(), 200, "Free some space, or use --out."), True
    if target is None or target.python:
        yield (
            "shared memory",
            partial(_free, Path("/dev/shm"), 256, "Enlarge it (--shm-size)."),
            False,
        )
    if target is None:
        yield "torch", _torch, True
        yield "engine", partial(_engine, None), False
        yield from ((name, partial(_inventory, name), False) for name in VENDORS)
        return
    if target.slurm:  # Its devices and its engine are on the nodes.
        yield "slurm", partial(_slurm, target), True
        return
    if target.platform in VENDORS and not target.engine:
        yield "devices", partial(_devices, target), True
    if target.python:
        yield "interpreter", partial(_interpreter, target.python), True
    else:
        yield "engine", partial(_engine, target), True
        yield "image", partial(_image, target), True


def _free(path: Path, mebibytes: int, advice: str) -> str:
    free = shutil.disk_usage(path).free if path.exists() else 0
    if free < mebibytes << 20:
        raise InfrastructureError(f"{path} has only {free >> 20} MiB free. {advice}")
    return f"{free / (1 << 30):.1f} GiB free"


def _slurm(target: Target) -> str:
    from bench.host.nightly.slurm import would_start

    assert target.slurm
    return would_start(target.slurm)


def _torch() -> str:
    try:
        version = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        raise InfrastructureError(
            "not installed. Use `scripts/nox -s local`, or install it."
        ) from None
    if [int(part) for part in version.split(".")[:2]] < [2, 9]:
        raise InfrastructureError(f"{version} is too old. Install 2.9 or newer.")
    return version


def _interpreter(path: Path) -> str:
    if not os.access(path, os.X_OK):
        raise InfrastructureError(f"{path} cannot be run. The target's nox session may install it.")
    return str(path)


def _inventory(platform: str) -> str:
    devices = VENDORS[platform].detect(host_root())
    if not devices:
        raise InfrastructureError(f"no device. If this host has one: {VENDORS[platform].ADVICE}")
    return ", ".join(f"{d.index}: {d.name} ({d.arch})" for d in devices)


def _devices(target: Target) -> str:
    devices = choices(target.platform, target.arch, target.devices)[0]
    for node in passthrough_of(target, devices).nodes.values():
        if target.python and not os.access(node, os.R_OK | os.W_OK):
            raise InfrastructureError(
                f"no access to {node}. Join group {Path(node).stat().st_gid}."
            )
    return ", ".join(f"{d.index}: {d.name} ({d.arch})" for d in devices)


def _engine(target: Target | None) -> str:
    with engine(target.engine if target else None) as client:
        info = client.info()
    if target and target.engine:  # The checks below look at this host's files.
        return f"Docker {info['ServerVersion']}, remote"
    if target and target.platform == "cuda":
        if target.cdi and not info.get("CDISpecDirs"):
            raise InfrastructureError("CDI is off. Use Docker 28.3 or newer, or drop `cdi: true`.")
        hook = shutil.which("nvidia-container-runtime-hook")
        if not target.cdi and not hook and "nvidia" not in info.get("Runtimes", {}):
            raise InfrastructureError(
                "it cannot hand over GPUs. Install the NVIDIA Container Toolkit."
            )
    rootless = "name=rootless" in info.get("SecurityOptions", [])
    needs_kfd = target and target.platform == "rocm"
    if rootless and needs_kfd and not os.access(host_root() / "dev/kfd", os.W_OK):
        raise InfrastructureError("a rootless engine drops groups. Grant /dev/kfd with setfacl.")
    return f"Docker {info['ServerVersion']}"


def _image(target: Target) -> str:
    stack_files(target)
    with engine(target.engine) as client:
        present = find(client, str(target.base))
    return f"{target.base} " + ("is here" if present else "will be pulled; offline, use --base")
