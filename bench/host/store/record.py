"""environment.json: what was asked of one target, what it ran on, and how far it got."""

from collections.abc import Collection
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from bench.host.known.entries import KnownFailure
from bench.model.cases import DTYPES
from bench.model.events import Canary, LeftOut, Sharpness
from bench.model.job import Job
from bench.model.stack import Hardware, Software

FORMAT_VERSION = 2


class RunState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    FINISHED = "finished"
    INTERRUPTED = "interrupted"
    STOPPED = "stopped"
    """At its first red result, as `--exitfirst` asks."""
    FAILED = "failed"
    REFUSED = "refused"
    """The request was bad, and nothing ran."""


@dataclass(frozen=True)
class Selection:
    """How the command line narrowed the target. An empty field narrows nothing."""

    suite: str = ""
    models: list[str] = field(default_factory=list)
    ops: list[str] = field(default_factory=list)
    providers: list[str] = field(default_factory=list)
    dtypes: list[str] = field(default_factory=list)
    modes: list[str] = field(default_factory=list)
    world_sizes: list[int] = field(default_factory=list)
    keyword: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, job: Job, given: Collection[str]) -> "Selection":
        """Those fields of the job that are named in `given`."""
        return cls(**{f.name: getattr(job, f.name) for f in fields(cls) if f.name in given})

    def covers(self, other: "Selection") -> bool:
        """Whether, within one suite, this asks for all that the other does."""
        pairs = (
            (vars(self)[f.name], vars(other)[f.name]) for f in fields(self) if f.name != "suite"
        )
        return all(not ours or (theirs and set(theirs) <= set(ours)) for ours, theirs in pairs)


@dataclass
class Shard:
    number: int
    count: int
    plan: str = ""
    """A digest of the whole plan."""
    providers: list[str] = field(default_factory=list)
    """Those in the whole plan."""


@dataclass(frozen=True)
class ImageRecord:
    tag: str
    """A digest of all that went into it, so the same wherever it is built."""
    id: str
    stack: str
    base: str
    base_id: str
    base_digest: str | None = None
    pushed: str | None = None
    """Its name in a registry, by digest."""


@dataclass(frozen=True)
class SlurmJob:
    job: str
    node: str | None = None


@dataclass(frozen=True)
class Machine:
    """Where one shard of a merged run ran."""

    hardware: Hardware | None = None
    image: ImageRecord | None = None
    slurm: SlurmJob | None = None


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(kw_only=True)
class RunRecord(Software):
    format_version: int = FORMAT_VERSION
    target: str
    state: RunState = RunState.QUEUED
    started: str = field(default_factory=_now)

    # What was asked.
    typed_on: str = ""
    typed_in: str = ""
    """The host and the folder of the command line, from which the rerun lines work too."""
    suite: str = ""
    selection: Selection = field(default_factory=Selection)
    listed_cases: bool = False
    """The cases were named one by one."""
    dtypes: list[str] = field(default_factory=lambda: list(DTYPES))
    seed: int = 0
    repeat: int = 1
    timeout: float | None = None
    sanitize: bool = False
    shard: Shard | None = None
    external: list[str] = field(default_factory=list)
    known_failures: list[KnownFailure] = field(default_factory=list)
    settings: dict[str, Any] | None = None
    """The target's keys in the matrix. Its `env` holds the variables that are not secret."""
    secrets: dict[str, str] = field(default_factory=dict)
    """For each secret variable, a mark that changes with its value."""

    # The code that ran.
    bench_version: str = ""
    harness: str = ""
    """A digest of our own code beside the devices. Format 1 has none."""
    plugins: list[str] = field(default_factory=list)
    """The copies in the target's folder."""
    sources: dict[str, str] = field(default_factory=dict)
    """A digest of each plug-in and working copy."""

    # Where it ran.
    hardware: Hardware | None = None
    devices: list[dict[str, Any]] = field(default_factory=list)
    image: ImageRecord | None = None
    slurm: SlurmJob | None = None
    merged: bool = False
    shards: dict[int, Machine] = field(default_factory=dict)

    # What happened.
    required: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    plan_notes: list[str] = field(default_factory=list)
    sharpness: list[Sharpness] = field(default_factory=list)
    """Of the ops that plug-ins define."""
    canary: Canary | None = None
    problems: list[str] = field(default_factory=list)
    """Why it stopped. Resuming clears them."""
    doubts: list[str] = field(default_factory=list)
    """Why the results that it has cannot be trusted. Only a new run clears them."""
    baseline: str | None = None
    """When the run that it was held to started. Empty if there was none; None until it is held."""
    loss_accepted: bool = False

    @property
    def suites(self) -> set[str]:
        return {name.strip() for name in self.suite.split(",")}

    @property
    def env(self) -> dict[str, str]:
        return dict((self.settings or {}).get("env", {}))
