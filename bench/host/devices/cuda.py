"""NVIDIA GPUs, from nvidia-smi."""

import csv
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bench.host.devices.base import Device, Passthrough
from bench.model.errors import InfrastructureError

ADVICE = "Install the NVIDIA driver; `nvidia-smi` must be on PATH and list the GPUs."
_LISTED = re.compile(r"^\s*(?:GPU \d+:|MIG (\S+)).*\(UUID: (\S+)\)", re.MULTILINE)


def masks() -> list[str]:
    return ["CUDA_VISIBLE_DEVICES"]


def _nvidia_smi(*arguments: str) -> str:
    command = ["nvidia-smi", *arguments]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    except subprocess.TimeoutExpired:
        raise InfrastructureError("nvidia-smi did not answer in 60 s: a GPU may be hung") from None
    if answer.returncode:
        raise InfrastructureError(f"nvidia-smi failed: {(answer.stdout + answer.stderr).strip()}")
    return answer.stdout


def detect(root: Path) -> list[Device]:
    """A GPU in MIG mode is replaced by its instances, which all have its number."""
    if not shutil.which("nvidia-smi"):
        return []
    table = _nvidia_smi("--query-gpu=index,uuid,name,compute_cap", "--format=csv,noheader")
    rows = [row for row in csv.reader(table.splitlines(), skipinitialspace=True) if len(row) == 4]
    instances, devices = _instances(), []
    for index, gpu, name, capability in rows:
        whole = Device(int(index), f"sm_{capability.replace('.', '')}", name, gpu, gpu)
        devices += [
            replace(whole, name=f"{name}, MIG {profile}", handle=uuid, uuid=uuid, slice_of=gpu)
            for profile, uuid in instances[gpu]
        ] or [whole]
    return devices


def _instances() -> defaultdict[str, list[tuple[str, str]]]:
    """The profile and UUID of each MIG instance, by its GPU's UUID."""
    instances, gpu = defaultdict(list), ""
    for profile, uuid in _LISTED.findall(_nvidia_smi("-L")):
        if profile:
            instances[gpu].append((profile, uuid))
        else:
            gpu = uuid
    return instances


def driver_version() -> str:
    table = _nvidia_smi("--query-gpu=driver_version", "--format=csv,noheader")
    if not (version := re.search(r"\b\d{3,}\.\d+(\.\d+)?", table)):
        raise InfrastructureError("nvidia-smi gives no driver version")
    return version[0]


def objection(devices: Sequence[Device]) -> str | None:
    if len(devices) > 1 and any(device.slice_of for device in devices):
        return "a MIG instance works only alone"
    return None


def passthrough(devices: Sequence[Device], root: Path, cdi: bool) -> Passthrough:
    # By UUID: inside a Slurm job, the numbers differ from the engine's.
    if not cdi:
        return Passthrough(gpus=[device.handle for device in devices])
    names = [f"nvidia.com/gpu={device.handle}" for device in devices]
    return Passthrough(cdi=names, env={"NVIDIA_VISIBLE_DEVICES": "void"})


def visible(devices: Sequence[Device]) -> dict[str, str]:
    names = ",".join(device.uuid if device.slice_of else str(device.index) for device in devices)
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": names}


def example(index: int, arch: str) -> Device:
    return Device(index, arch, arch, str(index))
