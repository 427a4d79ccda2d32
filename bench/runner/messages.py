"""What a rank is started with, what it is asked, and what it answers. All of it can be pickled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import torch

from bench.model.cases import Case, Sample
from bench.model.stack import Hardware
from bench.model.topology import Topology
from bench.platforms.base import Network
from bench.registry import PROVIDERS, plugins_for
from bench.runner.outcomes import Outcome

InputSource = Callable[[Case, Sample, str, torch.device | None], dict[str, torch.Tensor]]
"""Gives the arguments of one call, stacked by rank. The string tells one call's from another's."""


@dataclass(frozen=True)
class RankConfig:
    """What a case needs of its ranks. Cases with equal configs can share warm ranks."""

    world_size: int
    env: tuple[tuple[str, str], ...] = ()
    tcp_store: bool = False
    plugins: tuple[str, ...] = ()
    """The provider's own. Others are not imported, so they cannot change the ranks' state."""
    op_plugins: tuple[str, ...] = ()
    """The exception: plug-ins that define ops which the provider's own refer to."""
    provider: str = ""
    """Set for a plug-in's provider, which gets ranks to itself: not all state can be watched."""
    preload: tuple[str, ...] = ()

    @classmethod
    def of(cls, op: str, name: str, world_size: int) -> "RankConfig":
        provider = PROVIDERS[op, name]
        env = tuple(sorted(provider.env.items()))
        own, others = plugins_for(op, name)
        alone, preload = name if own else "", tuple(provider.preload)
        return cls(world_size, env, provider.tcp_store, own, others, alone, preload)


@dataclass(frozen=True)
class Debugging:
    """The ranks have the terminal. The fields are those of `Job`."""

    debugger: str
    rank: int | None


@dataclass(frozen=True)
class Start:
    """All that a launcher needs in order to start a set of ranks."""

    config: RankConfig
    hardware: Hardware
    topology: Topology
    selftest: bool
    inputs: InputSource
    sanitize: bool = False
    debugging: Debugging | None = None
    network: Network | None = None
    """Set by a node's agent, whose launcher then starts only the ranks of that node."""

    @property
    def ranks(self) -> Sequence[int]:
        network = self.network
        return self.topology.ranks_on(network.node) if network else range(self.config.world_size)


@dataclass(frozen=True)
class CheckCase:
    case: Case
    seed: int
    hold: bool = False
    """A `RepeatCall` may follow."""
    trial: Callable[..., Any] | None = None
    """Takes the place of the class `Trial`."""


@dataclass(frozen=True)
class CheckSeeds:
    """A `CheckCase` for each seed in turn, each with its own answer, and no wait between them."""

    case: Case
    seeds: tuple[int, ...]


class Edge(NamedTuple):
    """One end of an argument."""

    argument: str
    at_end: bool

    def __str__(self) -> str:
        return f"{'past the end' if self.at_end else 'before the start'} of {self.argument}"


class Race(StrEnum):
    """What is still busy when a call is made on a side stream."""

    NONE = "none"
    PRODUCER = "producer"
    """That stream, which has yet to write the arguments. A kernel elsewhere reads too early."""
    DEFAULT_STREAM = "default stream"
    """A kernel that is launched there writes too late."""


class Repeat(NamedTuple):
    edges: tuple[Edge, ...] = ()
    """These lie against unmapped pages."""
    race: Race = Race.NONE
    exact: bool = False
    """Instead, they and all new tensors get allocations of their own, for the memory checker."""


@dataclass(frozen=True)
class RepeatCall:
    """Make the first call of the case that has just passed again, once for each of `repeats`."""

    case: Case
    repeats: tuple[Repeat, ...]
    judged: bool


@dataclass(frozen=True)
class FindNeighbours:
    """Of a case that was refused. Only the ranks know a plug-in's ops."""

    case: Case


@dataclass(frozen=True)
class TimeCase:
    case: Case


class Phase(StrEnum):
    """What a rank is about to do. Each phase has a deadline of its own."""

    CASE = "case"
    NEXT_CALLS = "next calls"
    """A long sequence of calls has made progress."""
    START_UP = "start-up"
    SETUP = "setup"
    FIRST_CALL = "first call"
    COMPILATION = "compilation"
    LARGE_INPUT = "large input"
    JUDGING = "judging"


Command = CheckCase | CheckSeeds | RepeatCall | FindNeighbours | TimeCase
Reply = Phase | Outcome
"""A rank answers its start, and each command, with any number of phases and then one outcome."""
