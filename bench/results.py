"""The record of one finished case: a line of results.jsonl."""

from dataclasses import dataclass, field
from typing import Any, Literal

Status = Literal["passed", "failed", "error", "skipped", "xfailed"]

INFRASTRUCTURE_KINDS = frozenset({"start-up", "library", "cpu-fallback", "harness"})
"""Errors that say nothing about the code under test."""


@dataclass(slots=True)
class Result:
    id: str
    op: str
    provider: str
    dtype: str
    mode: str
    world_size: int
    seed: int
    status: Status
    target: str = ""
    seconds: float = 0.0
    kind: str = ""
    message: str = ""
    departures: dict[str, Any] = field(default_factory=dict)
    shared_device: bool = False
    error_share: float | None = None
    """The worst error as a share of its bound."""
    observed: dict[str, str] = field(default_factory=dict)
    """Behaviour that the contract leaves open."""
    speed: dict[str, float] = field(default_factory=dict)
    rank_set: str = ""
    """Cases with the same value ran on the same ranks, in the order of the file."""
    rerun: str = ""
    known: str = ""
    """Why an xfailed result was expected."""
    attempts: int = 1
    flaky: bool = False
    """Red at first, and right in a retry. It stays red."""

    @property
    def red(self) -> bool:
        return self.status in ("failed", "error")

    @property
    def infrastructure(self) -> bool:
        return self.status == "error" and self.kind in INFRASTRUCTURE_KINDS

    @property
    def ran(self) -> bool:
        return self.status != "skipped" and not self.infrastructure

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__slots__}
