"""AWS Inferentia and Trainium chips, from /dev and sysfs."""

from collections.abc import Sequence
from pathlib import Path

from bench.host.devices.base import Device, Passthrough, with_nodes
from bench.model.errors import InfrastructureError
from bench.system.neuron_chips import arch_of, instance_types

ADVICE = "Install aws-neuronx-dkms and load it (`modprobe neuron`); /dev/neuron0 must exist."


def masks() -> list[str]:
    return []


def detect(root: Path) -> list[Device]:
    names = {number: name or "unknown" for number, name in instance_types(root).items()}
    return [Device(n, arch_of(name), name, f"/dev/neuron{n}") for n, name in names.items()]


def objection(devices: Sequence[Device]) -> str | None:
    """Inferentia's chips form a ring, and Trainium's a torus."""
    first, count = min(device.index for device in devices), len(devices)
    if max(device.index for device in devices) != first + count - 1:
        return "Neuron chips need consecutive numbers"
    if devices[0].arch.startswith("trn") and (count.bit_count() > 1 or first % count):
        return "Trainium chips come in sets of 1, 2, 4, 8 or 16 that start at a multiple of that"
    return None


def passthrough(devices: Sequence[Device], root: Path, cdi: bool) -> Passthrough:
    return with_nodes([device.handle for device in devices], root)


def visible(devices: Sequence[Device]) -> dict[str, str]:
    if devices[0].index:
        raise InfrastructureError("outside a container, a Neuron target must start at device 0")
    return {}


def example(index: int, arch: str) -> Device:
    return Device(index, arch, arch, f"/dev/neuron{index}")
