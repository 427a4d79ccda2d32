"""What each vendor's module offers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from bench.model.errors import InfrastructureError


class Remark(Exception):
    """Worth knowing, but no reason to fail the host."""


@dataclass(frozen=True)
class Device:
    index: int
    arch: str
    name: str
    handle: str
    """Its node under /dev, or its UUID."""
    uuid: str = ""
    """By which a mask may name it."""
    slice_of: str = ""
    """The chip, if this is one partition of it."""

    @property
    def chip(self) -> str:
        return self.slice_of or self.handle


@dataclass(frozen=True)
class Passthrough:
    nodes: dict[str, str] = field(default_factory=dict)
    """From the path in the container to the path on the host."""
    groups: list[int] = field(default_factory=list)
    gpus: list[str] = field(default_factory=list)
    cdi: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)


class Vendor(Protocol):
    ADVICE: str

    def masks(self) -> list[str]:
        """The variables that narrow the visible devices, in the order in which they apply."""

    def detect(self, root: Path) -> list[Device]: ...

    def objection(self, devices: Sequence[Device]) -> str | None:
        """The rule that keeps these devices from working together, if there is one."""

    def passthrough(self, devices: Sequence[Device], root: Path, cdi: bool) -> Passthrough: ...

    def visible(self, devices: Sequence[Device]) -> dict[str, str]:
        """The environment that confines a process outside a container to these devices."""

    def example(self, index: int, arch: str) -> Device:
        """A device as it is usually named, for a command that is printed on another host."""


def with_nodes(paths: Sequence[str], root: Path) -> Passthrough:
    """Group names would be looked up inside the image, so the nodes' own numbers are used."""
    nodes = {path: root / path.lstrip("/") for path in paths}
    groups = {node.stat().st_gid for node in nodes.values() if node.exists()} - {0}
    return Passthrough({path: str(node) for path, node in nodes.items()}, sorted(groups))


def require_nodes(passthrough: Passthrough) -> None:
    for node in passthrough.nodes.values():
        if not Path(node).exists():
            raise InfrastructureError(f"the device node {node} is missing; is its driver loaded?")
