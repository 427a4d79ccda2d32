"""Keeps two runs on one host off each other's devices. A lock dies with its process."""

import fcntl
import hashlib
import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bench.host.hardware import VENDORS, Device, Passthrough, choices, host_root, shared_chips
from bench.host.hardware.base import require_nodes
from bench.host.matrix import Target
from bench.model.errors import InfrastructureError

# Not TMPDIR, which Slurm and CI systems set per job.
LOCKS = Path("/tmp")


@contextmanager
def lease(target: Target, say: Callable[[str], None]) -> Iterator[list[Device]]:
    """Wait until the target's devices are free, and hold them."""
    options = _options(target)
    # Only runs that start from this host take turns on a remote engine's devices.
    host = f"{hashlib.sha256(target.engine.encode()).hexdigest()[:16]}-" if target.engine else ""
    for attempt in itertools.count():
        for devices in options:
            with ExitStack() as held:
                if all(_try_lock(host + Path(device.handle).name, held) for device in devices):
                    if warning := shared_chips(devices):
                        say(f"warning: {warning}")
                    yield devices
                    return
        if not attempt:
            say("waiting for devices that another run holds")
        time.sleep(0.5)


def _options(target: Target) -> list[list[Device]]:
    if target.engine or target.platform not in VENDORS:
        return [_usual_devices(target)]
    return choices(target.platform, target.arch, target.devices)


def _usual_devices(target: Target) -> list[Device]:
    """Of a host that we cannot see. A count means the first ones; none has a serial number."""
    if target.platform not in VENDORS:
        return []
    numbers = range(target.devices) if isinstance(target.devices, int) else target.devices
    return [VENDORS[target.platform].example(number, target.arch) for number in numbers]


def _try_lock(name: str, held: ExitStack) -> bool:
    path = LOCKS / f"accel-bench-{name}.lock"
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o644)  # Reading is enough to lock, so other users' runs take part.
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    held.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def passthrough_of(target: Target, devices: Sequence[Device]) -> Passthrough:
    if target.engine or not devices:
        return usual_passthrough(target)
    passthrough = VENDORS[target.platform].passthrough(devices, host_root(), target.cdi)
    require_nodes(passthrough)
    return passthrough


def usual_passthrough(target: Target) -> Passthrough:
    if devices := _usual_devices(target):
        return VENDORS[target.platform].passthrough(devices, Path("/"), target.cdi)
    return Passthrough()


def likely_passthrough(target: Target) -> tuple[Passthrough, str]:
    """What a run would get here, or else the usual names and the reason."""
    if target.engine or target.slurm:
        return usual_passthrough(target), "the devices are on another host"
    try:
        return passthrough_of(target, _options(target)[0]), ""
    except InfrastructureError as error:
        return usual_passthrough(target), str(error)
