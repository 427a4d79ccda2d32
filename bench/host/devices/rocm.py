"""AMD GPUs and their partitions, from the KFD topology."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bench.host.devices.base import Device, Passthrough, with_nodes

ADVICE = "Load the amdgpu driver (`modprobe amdgpu`); /dev/kfd and /sys/class/kfd must exist."
_MODELS = {0x740F: "MI210", 0x74A1: "MI300X", 0x74A2: "MI308X", 0x74A5: "MI325X", 0x75A3: "MI355X"}


def masks() -> list[str]:
    """HIP reads CUDA's variable where its own is not set."""
    own = "HIP_VISIBLE_DEVICES"
    return ["ROCR_VISIBLE_DEVICES", own if own in os.environ else "CUDA_VISIBLE_DEVICES"]


def _gpu_nodes(root: Path) -> Iterator[dict[str, int]]:
    nodes = root.glob("sys/class/kfd/kfd/topology/nodes/[0-9]*")
    for node in sorted(nodes, key=lambda path: int(path.name)):
        with suppress(OSError):  # A cgroup hides the nodes of other jobs.
            lines = map(str.split, (node / "properties").read_text().splitlines())
            facts = {words[0]: int(words[1]) for words in lines if len(words) == 2}
            if facts.get("simd_count"):
                yield facts


def _chip(facts: dict[str, int]) -> str:
    """A partition has its chip's PCI address, with its own number in the lowest three bits."""
    if location := facts.get("location_id"):
        return f"{facts.get('domain', 0):04x}:{location >> 8:02x}:{location >> 3 & 31:02x}"
    return str(facts.get("unique_id") or facts["drm_render_minor"])


def detect(root: Path) -> list[Device]:
    nodes, devices = list(_gpu_nodes(root)), []
    slices = Counter(map(_chip, nodes))
    for index, facts in enumerate(nodes):
        version, model, chip = facts["gfx_target_version"], facts["device_id"], _chip(facts)
        arch = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
        uuid = f"GPU-{facts['unique_id']:016x}" if facts.get("unique_id") else ""
        name = _MODELS.get(model, f"AMD {model:x}")
        device = Device(index, arch, name, f"/dev/dri/renderD{facts['drm_render_minor']}", uuid)
        if slices[chip] > 1:
            device = replace(device, name=f"{name}, 1 of {slices[chip]} partitions", slice_of=chip)
        devices.append(device)
    return devices


def objection(devices: Sequence[Device]) -> str | None:
    return None


def passthrough(devices: Sequence[Device], root: Path, cdi: bool) -> Passthrough:
    return with_nodes(["/dev/kfd", *(device.handle for device in devices)], root)


def visible(devices: Sequence[Device]) -> dict[str, str]:
    within = ",".join(map(str, range(len(devices))))
    return {
        "ROCR_VISIBLE_DEVICES": ",".join(str(device.index) for device in devices),
        "HIP_VISIBLE_DEVICES": within,
        "CUDA_VISIBLE_DEVICES": within,
    }


def example(index: int, arch: str) -> Device:
    step = 8 if arch.startswith(("gfx94", "gfx95")) else 1
    return Device(index, arch, arch, f"/dev/dri/renderD{128 + step * index}")
