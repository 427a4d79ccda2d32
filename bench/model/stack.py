"""The hardware and software that cases run on."""

import re
from dataclasses import dataclass, field
from typing import Any


def package_name(name: str) -> str:
    """As a run's record spells it."""
    return re.sub("[-_]+", "-", name).lower()


@dataclass(frozen=True)
class Hardware:
    platform: str
    name: str
    arch: str
    devices: int
    """On each node."""
    memory_bytes: int = 0
    """Of one device."""
    driver: str = ""
    departures: dict[str, Any] = field(default_factory=dict)
    fp8: bool = True
    nodes: int = 1


@dataclass(frozen=True)
class TorchBuild:
    version: str
    cuda: str | None = None
    hip: str | None = None


@dataclass(kw_only=True)
class Software:
    """As the runner finds it. Empty until a runner has reported."""

    python: str = ""
    kernel: str = ""
    torch: TorchBuild | None = None
    packages: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    """The accelerator stack's settings in the runner's environment."""
