"""Finds a host's accelerators without torch, and says how to hand them to a container."""

import os
from collections.abc import Sequence
from pathlib import Path

from bench.host.hardware import cuda, neuron, rocm
from bench.host.hardware.base import Device, Passthrough, Vendor
from bench.model.errors import InfrastructureError

__all__ = ["VENDORS", "Device", "Passthrough", "choices", "host_root"]

VENDORS: dict[str, Vendor] = {"cuda": cuda, "rocm": rocm, "neuron": neuron}


def host_root() -> Path:
    """Where the host's /sys and /dev are; elsewhere when the bench itself is in a container."""
    return Path(os.environ.get("BENCH_HOST_ROOT", "/"))


def choices(platform: str, arch: str, wanted: int | Sequence[int]) -> list[list[Device]]:
    """The sets of devices that would satisfy a target, in order of preference."""
    vendor = VENDORS[platform]
    found = vendor.detect(host_root())
    if not found:
        raise InfrastructureError(f"no {platform} device on this host. {vendor.ADVICE}")
    allowed = _assigned(found, vendor.MASKS)
    fitting = [device for device in allowed if arch in ("", device.arch)]
    summary = ", ".join(f"{d.index} ({d.arch})" for d in allowed) or "none"
    if allowed != found:
        summary += f" (narrowed by {' or '.join(m for m in vendor.MASKS if m in os.environ)})"
    if isinstance(wanted, int):
        options = [fitting[n : n + wanted] for n in range(len(fitting) - wanted + 1)]
        options = options[::wanted] + options
        request = f"{wanted} {arch or platform} device{'s' * (wanted > 1)}"
    else:
        by_index = {device.index: device for device in fitting}
        options = [[by_index[n] for n in wanted]] if set(wanted) <= by_index.keys() else []
        request = f"the {arch or platform} devices {list(wanted)}"
    if vendor.CONTIGUOUS:
        options = [o for o in options if max(d.index for d in o) - min(d.index for d in o) < len(o)]
        request += ", with consecutive numbers"
    if not options:
        raise InfrastructureError(f"the target asks for {request}; this host has {summary}")
    return options


def _assigned(devices: list[Device], masks: Sequence[str]) -> list[Device]:
    """Honour the masks that Slurm or the caller set. Each indexes what the one before left."""
    for mask in masks:
        if mask in os.environ:
            by_name = {name: d for n, d in enumerate(devices) for name in (str(n), d.handle)}
            names = [name.strip() for name in os.environ[mask].split(",")]
            # Slurm repeats the same host-wide numbers in every mask, so only the first counts.
            devices = [by_name[name] for name in dict.fromkeys(names) if name in by_name]
            if "SLURM_JOB_ID" in os.environ:
                break
    return devices
