"""NVIDIA GPUs, from nvidia-smi."""

import csv
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from bench.host.hardware.base import Device, Passthrough
from bench.model.errors import InfrastructureError

ADVICE = "Install the NVIDIA driver; `nvidia-smi` must be on PATH and list the GPUs."
MASKS: tuple[str, ...] = ("CUDA_VISIBLE_DEVICES",)
CONTIGUOUS = False


def detect(root: Path) -> list[Device]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=index,uuid,name,compute_cap", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=60, check=False)
    except subprocess.TimeoutExpired:
        raise InfrastructureError("nvidia-smi did not answer in 60 s: a GPU may be hung") from None
    if answer.returncode:
        raise InfrastructureError(f"nvidia-smi failed: {(answer.stdout + answer.stderr).strip()}")
    rows = csv.reader(answer.stdout.splitlines(), skipinitialspace=True)
    return [
        Device(int(row[0]), f"sm_{row[3].replace('.', '')}", row[2], row[1])
        for row in rows
        if len(row) == 4
    ]


def passthrough(devices: Sequence[Device], root: Path, cdi: bool) -> Passthrough:
    # By UUID: inside a Slurm job, the numbers differ from the engine's.
    if not cdi:
        return Passthrough(gpus=[device.handle for device in devices])
    names = [f"nvidia.com/gpu={device.handle}" for device in devices]
    return Passthrough(cdi=names, env={"NVIDIA_VISIBLE_DEVICES": "void"})


def visible(devices: Sequence[Device]) -> dict[str, str]:
    numbers = ",".join(str(device.index) for device in devices)
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": numbers}


def example(index: int, arch: str) -> Device:
    return Device(index, arch, arch, str(index))
