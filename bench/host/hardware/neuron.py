"""AWS Inferentia and Trainium chips, from /dev and sysfs."""

from collections.abc import Sequence
from pathlib import Path

from bench.host.hardware.base import Device, Passthrough, with_nodes
from bench.model.errors import InfrastructureError

ADVICE = "Install aws-neuronx-dkms and load it (`modprobe neuron`); /dev/neuron0 must exist."
MASKS: tuple[str, ...] = ()
CONTIGUOUS = True


def detect(root: Path) -> list[Device]:
    # sysfs lists every chip of the machine, even where we may open only some.
    devices = []
    for index in sorted(int(node.name[6:]) for node in root.glob("dev/neuron[0-9]*")):
        kind = (
            root
            / f"sys/devices/virtual/neuron_device/neuron{index}/info/architecture/instance_type"
        )
        name = kind.read_text().strip() if kind.exists() else "unknown"
        devices.append(Device(index, name.lower()[:4], name, f"/dev/neuron{index}"))
    return devices


def passthrough(devices: Sequence[Device], root: Path, cdi: bool) -> Passthrough:
    return with_nodes([device.handle for device in devices], root)


def visible(devices: Sequence[Device]) -> dict[str, str]:
    if devices[0].index:
        raise InfrastructureError("outside a container, a Neuron target must start at device 0")
    return {}


def example(index: int, arch: str) -> Device:
    return Device(index, arch, arch, f"/dev/neuron{index}")
