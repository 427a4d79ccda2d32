"""How a case ended, on one rank or on all of them together."""

import importlib.metadata
import re
import traceback
from bdb import BdbQuit
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from bench.model.cases import Case
from bench.model.errors import Unavailable, Unsupported
from bench.model.excerpts import MOST_SUMMARY, MOST_VERBOSE, excerpt
from bench.model.results import Kind, Result, Status, Violation
from bench.platforms.transport import Transport
from bench.registry import Provider
from bench.system.privacy import redact

_COMPILER = r"(?:g\+\+|c\+\+|gcc|cc|clang|clang\+\+|nvcc|hipcc|ninja|neuronx-cc)(?:-\d+)?"
_NO_COMPILER = re.compile(
    r"No working C\+\+ compiler|InvalidCxxCompiler|Failed to find C compiler|Ninja is required"
    r"|CUDA_HOME environment variable is not set|Could not find nvcc|Python\.h: No such file"
    rf"|No such file or directory: '(?:[^']*/)?{_COMPILER}'|\b{_COMPILER}: (?:command )?not found"
    rf"|'which', '(?:[^']*/)?{_COMPILER}'"
)


@dataclass(frozen=True)
class Seat:
    """Where a rank has found itself."""

    host: str
    device: str
    transport: Transport | None = None


@dataclass
class Outcome:
    status: Status
    kind: Kind = Kind.NONE
    message: str = ""
    detail: str = ""
    """A traceback, a stack dump or the rank's last output."""
    violations: list[Violation] = field(default_factory=list)
    calls: int = 0
    """How many calls returned."""
    elements: int = 0
    """In the outputs of all of them."""
    judged: float = 0
    """How many of those were held to a finite bound."""
    bounded: dict[str, bool] = field(default_factory=dict)
    """For each output that was not empty, whether any of it was."""
    refused: bool = False
    neighbours: list[Case] = field(default_factory=list)
    digest: int | None = None
    """Of the results' bits, where they must be the same on all ranks."""
    error_share: float | None = None
    observed: dict[str, str] = field(default_factory=dict)
    departures: dict[str, Any] = field(default_factory=dict)
    speed: dict[str, float] = field(default_factory=dict)
    waiting: bool = False
    """This rank is stuck in a collective, so the cause may be another."""
    healthy: bool = True
    """Whether this rank can take another case."""
    changed_state: bool = False
    """The process is no longer in the state in which the plug-in's import left it."""
    resident_bytes: int = 0
    footprints: dict[str, int] = field(default_factory=dict)
    """The bytes that each argument spans, if the rank can repeat the call."""
    addresses: dict[int, str] = field(default_factory=dict)
    """Of the arguments that had allocations of their own."""
    growth: int = 0
    """The bytes by which repeated calls raised the memory in use, if that is no mere noise."""
    seats: tuple[Seat, ...] = ()
    """By rank, in the answer to a start."""
    timed_out: bool = False
    excused: float = 0.0
    """Seconds in which the ranks were paused, or a compiler was at work."""

    @property
    def red(self) -> bool:
        return self.status in ("failed", "error")

    @property
    def lets_seeds_follow(self) -> bool:
        """Otherwise the rest of a `CheckSeeds` is dropped, since the ranks may be out of step."""
        return self.healthy and self.status in ("passed", "failed")


def raised(error: Exception, kind: Kind) -> Outcome:
    summary = excerpt(redact(f"{type(error).__name__}: {error}".strip()), MOST_SUMMARY)
    trace = excerpt(redact("".join(traceback.format_exception(error))), MOST_VERBOSE)
    if isinstance(error, BdbQuit):
        summary = str(error) or "the call reached breakpoint(); add --debug to stop there"
        return Outcome("error", Kind.HARNESS, summary, "" if str(error) else trace, healthy=False)
    if missing := _missing_compiler(error):
        kind, summary = Kind.COMPILER, f"a compiler is missing here ({missing}): {summary}"
    return Outcome("error", kind, summary, trace, healthy=False)


def _missing_compiler(error: BaseException | None) -> str | None:
    for _ in range(8):
        if error is None:
            break
        if found := _NO_COMPILER.search(f"{type(error).__name__}: {error}"):
            return found[0]
        error = error.__cause__ or error.__context__
    return None


def refused(refusal: Unsupported) -> Outcome:
    kind = Kind.PLATFORM if isinstance(refusal, Unavailable) else Kind.UNSUPPORTED
    return Outcome("skipped", kind, str(refusal) or "refused by the provider", refused=True)


def unusable(provider: Provider, error: Exception) -> Outcome:
    """A library that is installed, but does not import or no longer has the adapter's API."""
    owners = importlib.metadata.packages_distributions()
    versions = [
        f"{name} {importlib.metadata.version(owners[name][0]) if name in owners else '?'}"
        for name in provider.libraries or ("torch",)
    ]
    outcome = raised(error, Kind.LIBRARY)
    return replace(
        outcome, message=f"cannot use {', '.join(versions)}: {outcome.message}", healthy=True
    )


def worst_of_each(violations: Iterable[Violation]) -> list[Violation]:
    """Violations of one kind in one output become one: the first's words, the worst figures."""
    found: dict[tuple[Kind, str], Violation] = {}
    for new in violations:
        key = (new.kind, new.output or new.message)
        old = found.setdefault(key, new)
        found[key] = replace(
            old,
            error=largest(old.error, new.error),
            nonfinite=old.nonfinite or new.nonfinite,
            wrong_share=largest(old.wrong_share, new.wrong_share),
        )
    return list(found.values())


def largest(*figures: float | None) -> float | None:
    return max((figure for figure in figures if figure is not None), default=None)


def to_result(case: Case, seed: int, outcome: Outcome) -> Result:
    judged = outcome.judged / outcome.elements if outcome.elements else 0.0
    return Result(
        case.id,
        case.op,
        case.provider,
        case.dtype,
        case.mode,
        case.world_size,
        seed,
        outcome.status,
        origin=case.origin,
        kind=outcome.kind,
        message=outcome.message,
        violations=outcome.violations,
        judged=float(f"{judged:.6g}"),
        unjudged=[name for name, bounded in outcome.bounded.items() if not bounded],
        departures=outcome.departures,
        error_share=outcome.error_share,
        observed=outcome.observed,
        speed=outcome.speed,
        models=case.sample.models,
    )
