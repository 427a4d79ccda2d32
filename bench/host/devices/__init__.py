"""Finds a host's accelerators without torch, and says how to hand them to a container."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from bench.host.devices import cuda, neuron, rocm
from bench.host.devices.base import Device, Passthrough, Vendor
from bench.model.errors import InfrastructureError

__all__ = ["VENDORS", "Device", "Passthrough", "choices", "host_root", "shared_chips"]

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
    allowed = _assigned(found, vendor.masks())
    fitting = [device for device in allowed if arch in ("", device.arch)]
    summary = ", ".join(f"{d.index} ({d.arch})" for d in allowed) or "none"
    if allowed != found:
        summary += f" (narrowed by {' or '.join(m for m in vendor.masks() if m in os.environ)})"
    if isinstance(wanted, int):
        whole = [device for device in fitting if not device.slice_of]
        options = _sets_of(wanted, whole) or _sets_of(wanted, fitting)
        request = f"{wanted} {arch or platform} {'device' if wanted == 1 else 'devices'}"
    else:
        numbered = [[device for device in fitting if device.index == n] for n in wanted]
        options = [list(option) for option in itertools.product(*numbered)]
        request = f"the {arch or platform} devices {list(wanted)}"
    workable = [option for option in options if not vendor.objection(option)]
    if not workable:
        rule = f", and {vendor.objection(options[0])}" if options else ""
        raise InfrastructureError(f"the target asks for {request}{rule}; this host has {summary}")
    return workable


def _sets_of(count: int, devices: Sequence[Device]) -> list[list[Device]]:
    """On as many chips as can be, since a collective between slices of one crosses no link."""
    chips: defaultdict[str, list[Device]] = defaultdict(list)
    for device in devices:
        chips[device.chip].append(device)
    in_turns = [d for turn in itertools.zip_longest(*chips.values()) for d in turn if d]
    runs = [in_turns[n : n + count] for n in range(len(in_turns) - count + 1)]
    most = min(count, len(chips))
    return [run for run in runs[::count] + runs if len({device.chip for device in run}) == most]


def shared_chips(devices: Sequence[Device]) -> str:
    """A warning if several of the devices are slices of one chip."""
    counts = Counter(device.chip for device in devices)
    numbers = ", ".join(str(device.index) for device in devices if counts[device.chip] > 1)
    return numbers and f"devices {numbers} share a chip, so their collectives cross no link"


def _assigned(devices: list[Device], masks: Sequence[str]) -> list[Device]:
    """Honour the masks that Slurm or the caller set. Each indexes what the one before left."""
    for mask in masks:
        if mask in os.environ:
            named = (_named(name.strip(), devices) for name in os.environ[mask].split(","))
            # As the runtimes do, stop at an entry that names nothing.
            devices = list(dict.fromkeys(itertools.chain(*itertools.takewhile(bool, named))))
            # Slurm repeats the same host-wide numbers in every mask, so only the first counts.
            if "SLURM_JOB_ID" in os.environ:
                break
    return devices


def _named(name: str, devices: Sequence[Device]) -> list[Device]:
    """By its position, or by enough of its UUID to tell it from the other chips."""
    if name.isdecimal():
        numbers = list(dict.fromkeys(device.index for device in devices))
        return [device for device in devices if numbers.index(device.index) == int(name)]
    start = name.lower()
    matching = [
        device
        for device in devices
        if any(each.lower().startswith(start) for each in (device.uuid, device.slice_of))
    ]
    return matching if len(start) > 4 and len({device.chip for device in matching}) == 1 else []
