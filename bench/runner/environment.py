"""The software side of environment.json."""

import importlib.metadata
import os
import platform
from pathlib import Path
from typing import Any

import torch

from bench.privacy import shareable
from bench.runner.entry import DEFAULT_ENVIRONMENT


def describe() -> dict[str, Any]:
    return {
        "python": platform.python_version(),
        "kernel": platform.release(),
        "torch": {
            "version": torch.__version__,
            "cuda": torch.version.cuda,
            "hip": torch.version.hip,
        },
        "packages": _packages(),
        "variables": shareable(dict(os.environ.items() - DEFAULT_ENVIRONMENT.items())),
        "matmul": {"allow_tf32": False, "reduced_precision_reduction": False},
    }


def _packages() -> dict[str, str]:
    found: dict[str, str] = {}
    for package in importlib.metadata.distributions():
        # The folder's name holds both facts; parsing each METADATA file would take a second.
        folder = Path(str(getattr(package, "_path", "")))
        name, _, version = folder.stem.partition("-")
        if folder.suffix != ".dist-info":
            name, version = package.name or "", package.version
        found.setdefault(name.lower().replace("_", "-"), version)
    return dict(sorted(found.items()))
