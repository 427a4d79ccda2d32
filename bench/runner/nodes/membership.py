"""This node's place in its job, and what it knows of the others."""

import os
from dataclasses import dataclass, field

from bench.model import nodes
from bench.model.errors import InfrastructureError, UsageError

SHORTEST_SECRET = 32


class NodeLost(InfrastructureError):
    """It ends the run. No case gets a result for it, so `--resume` runs those that were cut off."""

    def __init__(self, node: object, how: object) -> None:
        super().__init__(f"{node} was lost: {how}")
        self.node = node


def named(index: int, name: str = "") -> str:
    """Without a `name`, by the one that the back end expects, if it has said."""
    name = name or dict(enumerate(os.environ.get(nodes.NAMES, "").split(","))).get(index, "")
    return f"node {index} ({name})" if name else f"node {index}"


@dataclass(frozen=True)
class Node:
    index: int
    name: str
    address: str
    port: int
    """Of its agent."""
    devices: list[str]
    """Equal for two nodes only if they are on one machine, and see the same device."""

    def __str__(self) -> str:
        return named(self.index, self.name)


def _number(variable: str, default: int | None, least: int, most: int) -> int:
    text = os.environ.get(variable, str(default))
    if not (text.isascii() and text.isdecimal() and least <= int(text) <= most):
        raise UsageError(f"with several nodes, {variable} must be a number from {least} to {most}")
    return int(text)


@dataclass(frozen=True)
class Membership:
    index: int
    secret: bytes = field(repr=False)
    leader: str
    """The name or address of node 0, which that node itself need not know."""
    port: int
    join_seconds: int
    silence_seconds: int

    @classmethod
    def from_environment(cls, count: int) -> "Membership":
        index, secret = _number(nodes.INDEX, None, 0, count - 1), os.environ.get(nodes.SECRET, "")
        if len(secret) < SHORTEST_SECRET:
            raise UsageError(f"{nodes.SECRET} must have at least {SHORTEST_SECRET} characters")
        leader = os.environ.get(nodes.LEADER, "")
        if index and not leader:
            raise UsageError(f"{nodes.LEADER} must name node 0")
        return cls(
            index,
            os.fsencode(secret),
            leader,
            _number(nodes.PORT, 29411, 1, 65535),
            _number(nodes.JOIN_SECONDS, 600, 1, 7 * 86_400),
            _number(nodes.SILENCE_SECONDS, 30, 2, 3600),
        )


@dataclass(frozen=True)
class Cluster:
    """The nodes of a job, once all have joined."""

    nodes: list[Node]
    membership: Membership
    notes: list[str]
    """The differences between them that do not stop the run."""
