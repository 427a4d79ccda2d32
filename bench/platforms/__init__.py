"""Each vendor as the ranks see it. Its host side is in `bench.host.devices`."""

import os
from pathlib import Path

import torch

from bench.model.stack import Hardware
from bench.platforms.base import Platform, Rendezvous, current
from bench.platforms.cpu import Cpu
from bench.platforms.gpu import Cuda, Rocm
from bench.platforms.neuron import neuron
from bench.platforms.xla import XlaCpu

__all__ = ["Hardware", "Platform", "Rendezvous", "current", "named", "of"]


def named(name: str) -> Platform:
    if name == "auto":
        name = _guess()
    if name == "neuron":
        return neuron()
    return {kind.name: kind for kind in (Cpu, Cuda, Rocm, XlaCpu)}[name]()


def of(hardware: Hardware) -> Platform:
    """The platform of hardware that has been inspected. No device is opened."""
    platform = named(hardware.platform)
    platform.hardware = hardware
    return platform


def _guess() -> str:
    """By device nodes: asking the driver would open it, and a broken one must not mean 'CPU'."""
    masks = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
    hidden = any(os.environ.get(mask) in ("", "-1") for mask in masks)
    nodes = Path("/dev")
    if torch.version.hip and not hidden and (nodes / "kfd").exists():
        return "rocm"
    if (
        torch.version.cuda
        and not hidden
        and any(map(any, map(nodes.glob, ("nvidia[0-9]*", "dxg"))))
    ):
        return "cuda"
    return "neuron" if any(nodes.glob("neuron[0-9]*")) else "cpu"
