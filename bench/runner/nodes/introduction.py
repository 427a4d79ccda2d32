"""What a node says of itself when it joins. It is JSON, since its harness may be another."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

from bench.model.errors import InfrastructureError
from bench.model.words import first_few
from bench.runner.nodes.membership import named

OF_ONE_NODE = re.compile(r"\w+_(VISIBLE_DEVICES|VISIBLE_CORES|IFNAME|HCA)")
"""Variables that name a node's own devices."""


@dataclass(frozen=True)
class Introduction:
    index: int
    name: str
    problem: str = ""
    """Why it cannot take part."""
    port: int = 0
    devices: list[str] = field(default_factory=list)
    stack: dict[str, str] = field(default_factory=dict)
    """This must be the same on all nodes, since a run has one record of it."""
    machine: dict[str, str] = field(default_factory=dict)
    """This may differ, and the plan then says so."""

    def __str__(self) -> str:
        return named(self.index, self.name)

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Introduction":
        said = json.loads(data)
        return cls(**{name: said[name] for name in said.keys() & cls.__dataclass_fields__.keys()})


def _differences(leader: dict[str, str], other: dict[str, str]) -> str:
    found = [
        f"{name} is {other.get(name, 'absent')}, not {leader.get(name, 'absent')}"
        for name in {**leader, **other}
        if leader.get(name) != other.get(name)
    ]
    return "; ".join(first_few(found))


def compare(everyone: Sequence[Introduction]) -> Iterator[str]:
    """Raises what keeps the nodes from working together, and yields the other differences."""
    leader = everyone[0]
    for node in everyone:
        if node.problem:
            raise InfrastructureError(f"{node} cannot take part: {node.problem}")
        if different := _differences(leader.stack, node.stack):
            raise InfrastructureError(f"{node} has another stack than {leader}: {different}")
        if different := _differences(leader.machine, node.machine):
            yield f"{node} differs from {leader}: {different}"
