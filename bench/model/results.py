"""The record of one finished case: a line of results.jsonl."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal

from bench.model.cases import Origin
from bench.model.pictures import Picture

Status = Literal["passed", "failed", "error", "skipped", "xfailed"]


class Kind(StrEnum):
    """Why a case did not pass."""

    NONE = ""
    # The code under test gave a wrong answer.
    WRONG_VALUE = "wrong-value"
    WRONG_SHAPE = "wrong-shape"
    WRONG_DTYPE = "wrong-dtype"
    WRONG_TYPE = "wrong-type"
    WRONG_STRIDES = "wrong-strides"
    WRONG_DEVICE = "wrong-device"
    RANKS_DISAGREE = "ranks-disagree"
    INPUT_MODIFIED = "input-modified"
    OUT_OF_BOUNDS = "out-of-bounds"
    ILLEGAL_ACCESS = "illegal-access"
    LEAK = "leak"
    WRONG_STREAM = "wrong-stream"
    SANITIZER = "sanitizer"
    RESULT_OVERWRITTEN = "result-overwritten"
    FALLBACK = "fallback"
    REWRITE = "rewrite"
    RECOMPILE = "recompile"
    OPCHECK = "opcheck"
    # It gave no answer.
    EXCEPTION = "exception"
    CRASH = "crash"
    HANG = "hang"
    GIVEN_UP = "given-up"
    REFUSAL_MISMATCH = "refusal-mismatch"
    # Infrastructure.
    START_UP = "start-up"
    LIBRARY = "library"
    CPU_FALLBACK = "cpu-fallback"
    COMPILER = "compiler"
    MEMORY = "memory"
    HARNESS = "harness"
    ORACLE = "oracle"
    # Skips.
    UNSUPPORTED = "unsupported"
    PLATFORM = "platform"
    UNJUDGED = "unjudged"
    # External suites.
    TEST_FAILURE = "test-failure"
    TEST_ERROR = "test-error"
    TEST_SKIP = "test-skip"
    NO_REPORT = "no-report"
    NOTHING_RAN = "nothing-ran"
    STOPPED_EARLY = "stopped-early"


INFRASTRUCTURE_KINDS = frozenset(
    {
        Kind.START_UP,
        Kind.LIBRARY,
        Kind.CPU_FALLBACK,
        Kind.COMPILER,
        Kind.MEMORY,
        Kind.HARNESS,
        Kind.ORACLE,
    }
)
"""Errors that say nothing about the code under test."""
SOUGHT_ONCE = frozenset({Kind.ILLEGAL_ACCESS, Kind.LEAK})
"""After one case of a batch has shown such a fault, the others pass though they may have it."""


@dataclass(frozen=True)
class Violation:
    """One way in which a case broke its contract. The last five fields describe a wrong value."""

    kind: Kind
    message: str
    output: str = ""
    error: float | None = None
    """The largest finite error of a wrong element, over the largest expected magnitude in its row.

    So a row of zeros has 1, and one rounding too many has about the dtype's precision. A row that
    should be all zeros is measured against 1, and a wrong index counts as 1.
    """
    nonfinite: bool = False
    """A wrong element is NaN or infinite, or should have been."""
    wrong_share: float | None = None
    """The share of the output's elements that are wrong."""
    picture: Picture | None = None
    """Where they lie, in the call and on the rank that the message speaks of."""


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
    origin: Origin = Origin.EXACT
    seconds: float = 0.0
    kind: Kind = Kind.NONE
    """Of the violation that leads the message, or of the skip."""
    message: str = ""
    violations: list[Violation] = field(default_factory=list)
    judged: float | None = None
    """The share of output elements that were held to a finite bound; None if that is not known."""
    unjudged: list[str] = field(default_factory=list)
    """The outputs of which no element was."""
    departures: dict[str, Any] = field(default_factory=dict)
    shared_device: bool = False
    hosts: list[str] = field(default_factory=list)
    """By rank, like `devices`. Both are empty if no rank ran the case."""
    devices: list[str] = field(default_factory=list)
    transport: str = ""
    """What carried the data between nodes, if the ranks lay on several."""
    error_share: float | None = None
    """The worst error as a share of its bound."""
    observed: dict[str, str] = field(default_factory=dict)
    """Behaviour that the contract leaves open."""
    speed: dict[str, float] = field(default_factory=dict)
    models: dict[str, list[int]] = field(default_factory=dict)
    """The served models that make this call, each with its tensor-parallel degrees."""
    rank_set: str = ""
    """Cases with the same value ran on the same ranks, in the order of the file."""
    stand_in: str = ""
    """The case that was checked in place of this refused one."""
    rerun: str = ""
    known: str = ""
    """Why an xfailed result was expected."""
    attempts: int = 1
    flaky: bool = False
    """Red at first, and right in a retry. It stays red."""

    def __post_init__(self) -> None:
        if self.status in ("failed", "error", "xfailed") and not self.violations:
            self.violations = [Violation(self.kind, self.message.partition("\n")[0])]

    @property
    def kernel(self) -> str:
        """What its timings are compared under."""
        return f"{self.op}/{self.provider}/{self.mode}"

    @property
    def kinds(self) -> list[Kind]:
        return list(dict.fromkeys(violation.kind for violation in self.violations))

    @property
    def red(self) -> bool:
        return self.status in ("failed", "error")

    @property
    def infrastructure(self) -> bool:
        return self.status == "error" and self.kind in INFRASTRUCTURE_KINDS

    @property
    def ran(self) -> bool:
        return self.status != "skipped" and not self.infrastructure

    def rewrite_text(self, rewrite: Callable[[str], str]) -> None:
        """Pass all that the code under test may have worded through `rewrite`."""
        self.message = self.message and rewrite(self.message)
        self.violations = [replace(v, message=rewrite(v.message)) for v in self.violations]
        self.observed = {name: rewrite(text) for name, text in self.observed.items()}

    def to_json(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in self.__slots__}
        return fields | {"violations": list(map(asdict, self.violations)), "kinds": self.kinds}
