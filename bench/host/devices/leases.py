"""Keeps two runs on one host off each other's devices. A lock dies with its process."""

from __future__ import annotations

import hashlib
import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from bench.host.devices import VENDORS, Device, Passthrough, choices, host_root, shared_chips
from bench.host.devices.base import require_nodes, with_nodes
from bench.system import fabric
from bench.system.locks import try_lock

if TYPE_CHECKING:
    from bench.host.config.target import Target

# Not TMPDIR, which Slurm and CI systems set per job.
LOCKS = Path("/tmp")


@contextmanager
def lease(
    target: Target, say: Callable[[str], None], remote: str | None = None
) -> Iterator[list[Device]]:
    """Wait until the target's devices are free, and hold them.

    `remote` is the address of the machine that has them. Only runs that start from this host take
    turns on those.
    """
    options = [_usual_devices(target)] if remote else _options(target)
    host = f"{hashlib.sha256(remote.encode()).hexdigest()[:16]}-" if remote else ""
    for attempt in itertools.count():
        for devices in options:
            with ExitStack() as held:
                if all(_try_to_hold(host + Path(device.handle).name, held) for device in devices):
                    if warning := shared_chips(devices):
                        say(f"warning: {warning}")
                    yield devices
                    return
        if not attempt:
            say("waiting for devices that another run holds")
        time.sleep(0.5)


def preferred(target: Target) -> list[Device]:
    """The devices that the target gets on this host if all are free."""
    return _options(target)[0]


def _options(target: Target) -> list[list[Device]]:
    if target.platform not in VENDORS:
        return [[]]
    return choices(target.platform, target.arch, target.devices)


def _usual_devices(target: Target) -> list[Device]:
    """Of a host that we cannot see. A count means the first ones; none has a serial number."""
    if target.platform not in VENDORS:
        return []
    numbers = range(target.devices) if isinstance(target.devices, int) else target.devices
    return [VENDORS[target.platform].example(number, target.arch) for number in numbers]


def _try_to_hold(name: str, held: ExitStack) -> bool:
    path = LOCKS / f"accel-bench-{name}.lock"
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o644)  # Reading is enough to lock, so other users' runs take part.
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    held.callback(os.close, descriptor)
    return try_lock(descriptor)


def passthrough_of(target: Target, devices: Sequence[Device]) -> Passthrough:
    if not devices:
        return Passthrough()
    passthrough = VENDORS[target.platform].passthrough(devices, host_root(), target.cdi)
    require_nodes(passthrough)
    if not target.fabric:
        return passthrough
    network = with_nodes(fabric.device_nodes(target.fabric, host_root()), host_root())
    groups = sorted({*passthrough.groups, *network.groups})
    return replace(passthrough, nodes=passthrough.nodes | network.nodes, groups=groups)


def usual_passthrough(target: Target) -> Passthrough:
    if devices := _usual_devices(target):
        return VENDORS[target.platform].passthrough(devices, Path("/"), target.cdi)
    return Passthrough()
