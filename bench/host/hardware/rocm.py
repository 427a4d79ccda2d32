"""AMD GPUs and their partitions, from the KFD topology."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bench.host.hardware.base import Device, Passthrough, with_nodes

ADVICE = "Load the amdgpu driver (`modprobe amdgpu`); /dev/kfd and /sys/class/kfd must exist."
MASKS: tuple[str, ...] = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
CONTIGUOUS = False
_MODELS = {0x740F: "MI210", 0x74A1: "MI300X", 0x74A2: "MI308X", 0x74A5: "MI325X", 0x75A3: "MI355X"}


def detect(root: Path) -> list[Device]:
    devices: list[Device] = []
    nodes = root.glob("sys/class/kfd/kfd/topology/nodes/[0-9]*")
    for node in sorted(nodes, key=lambda path: int(path.name)):
        with suppress(OSError):  # A cgroup hides the nodes of other jobs.
            lines = map(str.split, (node / "properties").read_text().splitlines())
            facts = {words[0]: int(words[1]) for words in lines if len(words) == 2}
            if facts.get("simd_count"):
                version, model = facts["gfx_target_version"], facts["device_id"]
                arch = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
                render_node = f"/dev/dri/renderD{facts['drm_render_minor']}"
                devices.append(
                    Device(len(devices), arch, _MODELS.get(model, f"AMD {model:x}"), render_node)
                )
    return devices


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
