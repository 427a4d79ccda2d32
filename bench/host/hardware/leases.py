"""Keeps two runs on one host off each other's devices. A lock dies with its process."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bench.errors import InfrastructureError
from bench.host.hardware import VENDORS, Device, Passthrough, choices, host_root
from bench.host.hardware.base import require_nodes
from bench.host.matrix import Target

# Not TMPDIR, which Slurm and CI systems set per job.
LOCKS = Path("/tmp")


@contextmanager
def lease(target: Target, say: Callable[[str], None]) -> Iterator[list[Device]]:
    """Wait until the target's devices are free, and hold them."""
    if target.platform not in VENDORS:
        yield []
        return
    options = choices(target.platform, target.arch, target.devices)
    for attempt in range(1 << 62):
        for devices in options:
            with ExitStack() as held:
                if all(try_lock(device, held) for device in devices):
                    yield devices
                    return
        if not attempt:
            say("waiting for devices that another run holds")
        time.sleep(0.5)


def try_lock(device: Device, held: ExitStack) -> bool:
    path = LOCKS / f"accel-bench-{Path(device.handle).name}.lock"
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
    if not devices:
        return Passthrough()
    passthrough = VENDORS[target.platform].passthrough(devices, host_root(), target.cdi)
    require_nodes(passthrough)
    return passthrough


def usual_passthrough(target: Target) -> Passthrough:
    """For a host that we cannot see. It names no serial number."""
    if target.platform not in VENDORS:
        return Passthrough()
    vendor, wanted = VENDORS[target.platform], target.devices
    numbers = range(wanted) if isinstance(wanted, int) else wanted
    return vendor.passthrough(
        [vendor.example(n, target.arch) for n in numbers], Path("/"), target.cdi
    )


def likely_passthrough(target: Target) -> tuple[Passthrough, str]:
    """What a run would get here, or else the usual names and the reason."""
    try:
        found = (
            choices(target.platform, target.arch, target.devices)
            if target.platform in VENDORS
            else [[]]
        )
        return passthrough_of(target, found[0]), ""
    except InfrastructureError as error:
        return usual_passthrough(target), str(error)
