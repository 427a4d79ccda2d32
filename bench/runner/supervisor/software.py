"""The software side of environment.json."""

import importlib.metadata
import os
import platform
from pathlib import Path

import torch

from bench.model.stack import Software, TorchBuild, package_name
from bench.runner.entry import DEFAULT_ENVIRONMENT
from bench.system.privacy import stack_variables


def describe() -> Software:
    return Software(
        python=platform.python_version(),
        kernel=platform.release(),
        torch=TorchBuild(str(torch.__version__), torch.version.cuda, torch.version.hip),
        packages=_packages(),
        variables=stack_variables(dict(os.environ.items() - DEFAULT_ENVIRONMENT.items())),
    )


def _packages() -> dict[str, str]:
    found: dict[str, str] = {}
    for package in importlib.metadata.distributions():
        # The folder's name holds both facts; parsing each METADATA file would take a second.
        folder = Path(str(getattr(package, "_path", "")))
        name, _, version = folder.stem.partition("-")
        if folder.suffix != ".dist-info":
            name, version = package.name or "", package.version
        found.setdefault(package_name(name), version)
    return dict(sorted(found.items()))
