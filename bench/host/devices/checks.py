"""What `bench doctor` says of this host's devices."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bench.host.devices import VENDORS, Device, host_root, shared_chips
from bench.host.devices.base import Remark
from bench.host.devices.leases import passthrough_of, preferred
from bench.model.errors import InfrastructureError

if TYPE_CHECKING:
    from bench.host.config.target import Target


def check_inventory(platform: str) -> str:
    devices = VENDORS[platform].detect(host_root())
    if not devices:
        raise InfrastructureError(f"no device. If this host has one: {VENDORS[platform].ADVICE}")
    return _listing(devices)


def check_devices(target: "Target", as_caller: bool = False) -> str:
    """With `as_caller`, this user must be able to open them, as no engine does it for them."""
    devices = preferred(target)
    for node in passthrough_of(target, devices).nodes.values():
        if as_caller and not os.access(node, os.R_OK | os.W_OK):
            raise InfrastructureError(
                f"no access to {node}. Join group {Path(node).stat().st_gid}."
            )
    if warning := shared_chips(devices):
        raise Remark(f"{_listing(devices)}; {warning}")
    return _listing(devices)


def _listing(devices: Sequence[Device]) -> str:
    return ", ".join(f"{d.index}: {d.name} ({d.arch})" for d in devices)
