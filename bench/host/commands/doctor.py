"""Says what is wrong with a host, and how to mend it."""

import importlib.metadata
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from bench.host.engine import EngineKind, engine
from bench.host.fitness import CudaNeed, Remark, check_driver, check_engine
from bench.host.hardware import VENDORS, Device, choices, cuda, host_root, shared_chips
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
            except Remark as remark:
                terminal.print(f"  note  {name}: {remark}")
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
    if target.platform == "cuda" and not target.engine:
        yield "driver", partial(_driver, target), True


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
    return _listing(devices)


def _devices(target: Target) -> str:
    devices = choices(target.platform, target.arch, target.devices)[0]
    for node in passthrough_of(target, devices).nodes.values():
        if target.python and not os.access(node, os.R_OK | os.W_OK):
            raise InfrastructureError(
                f"no access to {node}. Join group {Path(node).stat().st_gid}."
            )
    if warning := shared_chips(devices):
        raise Remark(f"{_listing(devices)}; {warning}")
    return _listing(devices)


def _listing(devices: Sequence[Device]) -> str:
    return ", ".join(f"{d.index}: {d.name} ({d.arch})" for d in devices)


def _engine(target: Target | None) -> str:
    with engine(target.engine if target else None) as client:
        kind = EngineKind.of(client)
        if target:
            check_engine(target, kind, client.info())
    return f"{kind}, remote" if target and target.engine else str(kind)


def _base(target: Target) -> dict[str, Any] | None:
    with engine(target.engine) as client:
        return find(client, str(target.base))


def _image(target: Target) -> str:
    stack_files(target)
    state = "is here" if _base(target) else "will be pulled; offline, use --base"
    return f"{target.base} {state}"


def _driver(target: Target) -> str:
    devices = choices(target.platform, target.arch, target.devices)[0]
    if target.python:
        need = CudaNeed.of_interpreter(target.python)
    else:
        need = CudaNeed.of_image(str(target.base), _base(target), target.env)
    return check_driver(cuda.driver_version(), devices[0].name, need)
