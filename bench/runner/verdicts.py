"""A rank's verdict on a case, and how those of all ranks become one result."""

import importlib.metadata
import re
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from bench.model.cases import Case
from bench.model.results import Kind, Result, Status, Violation
from bench.registry import Provider
from bench.system.privacy import redact

MOST_DETAIL = 16_000
_CAUSES_FIRST = (
    Kind.CRASH,
    Kind.MEMORY,
    Kind.START_UP,
    Kind.LIBRARY,
    Kind.COMPILER,
    Kind.HARNESS,
    Kind.EXCEPTION,
    Kind.HANG,
)
_LOST_A_PEER = re.compile(r"Connection (closed|reset)|Broken pipe|remote process exited", re.I)
_COMPILER = r"(?:g\+\+|c\+\+|gcc|cc|clang|clang\+\+|nvcc|hipcc|ninja|neuronx-cc)(?:-\d+)?"
_NO_COMPILER = re.compile(
    r"No working C\+\+ compiler|InvalidCxxCompiler|Failed to find C compiler|Ninja is required"
    r"|CUDA_HOME environment variable is not set|Could not find nvcc|Python\.h: No such file"
    rf"|No such file or directory: '(?:[^']*/)?{_COMPILER}'|\b{_COMPILER}: (?:command )?not found"
    rf"|'which', '(?:[^']*/)?{_COMPILER}'"
)
_WRONG_ANSWERS = (Kind.WRONG_VALUE, Kind.WRONG_SHAPE, Kind.WRONG_DTYPE, Kind.WRONG_DEVICE)


@dataclass
class Verdict:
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
    refused: bool = False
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
    timed_out: bool = False
    excused: float = 0.0
    """Seconds in which the ranks were paused, or a compiler was at work."""

    @property
    def red(self) -> bool:
        return self.status in ("failed", "error")


def raised(error: Exception, kind: Kind) -> Verdict:
    summary = redact(f"{type(error).__name__}: {error}".strip())[:2000]
    trace = redact("".join(traceback.format_exception(error)))[-MOST_DETAIL:]
    if missing := _missing_compiler(error):
        kind, summary = Kind.COMPILER, f"a compiler is missing here ({missing}): {summary}"
    return Verdict("error", kind, summary, trace, healthy=False)


def _missing_compiler(error: BaseException | None) -> str | None:
    for _ in range(8):
        if error is None:
            break
        if found := _NO_COMPILER.search(f"{type(error).__name__}: {error}"):
            return found[0]
        error = error.__cause__ or error.__context__
    return None


def unusable(provider: Provider, error: Exception) -> Verdict:
    """A library that is installed, but does not import or no longer has the adapter's API."""
    owners = importlib.metadata.packages_distributions()
    versions = [
        f"{name} {importlib.metadata.version(owners[name][0]) if name in owners else '?'}"
        for name in provider.libraries or ("torch",)
    ]
    verdict = raised(error, Kind.LIBRARY)
    return replace(
        verdict, message=f"cannot use {', '.join(versions)}: {verdict.message}", healthy=True
    )


def worst_of_each(violations: Iterable[Violation]) -> list[Violation]:
    """Violations of one kind in one output become one: the first's words, the worst figures."""
    found: dict[tuple[Kind, str], Violation] = {}
    for new in violations:
        key = (new.kind, new.output or new.message)
        old = found.setdefault(key, new)
        found[key] = replace(
            old,
            error=_larger(old.error, new.error),
            nonfinite=old.nonfinite or new.nonfinite,
            wrong_share=_larger(old.wrong_share, new.wrong_share),
        )
    return list(found.values())


def _larger(*figures: float | None) -> float | None:
    return max((figure for figure in figures if figure is not None), default=None)


def name_ranks(ranks: list[int]) -> str:
    return ("rank " if len(ranks) == 1 else "ranks ") + ", ".join(map(str, ranks))


def merge(case: Case, verdicts: Mapping[int, Verdict]) -> Verdict:
    """The verdict of the whole case. Ranks that were only kept waiting have none."""
    by_rank = dict(sorted(verdicts.items()))
    everyone = by_rank.values()
    whole = Verdict(
        "passed",
        calls=max(v.calls for v in everyone),
        elements=sum(v.elements for v in everyone),
        judged=sum(v.judged for v in everyone),
        error_share=_larger(*(v.error_share for v in everyone)),
        observed={key: value for v in everyone for key, value in v.observed.items()},
        departures=next((v.departures for v in everyone if v.departures), {}),
        speed=max((v.speed for v in everyone), key=lambda speed: speed.get("us", 0)),
        timed_out=any(v.kind == Kind.HANG for v in everyone),
        changed_state=any(v.changed_state for v in everyone),
        healthy=len(by_rank) == case.world_size
        and all(v.healthy for v in everyone)
        and len({(v.calls, v.status == "error", v.refused) for v in everyone}) == 1,
    )
    red = {rank: v for rank, v in by_rank.items() if v.red}
    between = _refusal_mismatch(by_rank) or _disagreement(case, by_rank)
    if between and all(v.kind == Kind.HANG for v in red.values()):
        status: Status = "error" if between.kind == Kind.REFUSAL_MISMATCH else "failed"
        return replace(
            whole, status=status, kind=between.kind, message=between.message, violations=[between]
        )
    if red:
        return _merge_red(whole, red, between, case.world_size)
    if skipped := [v for v in everyone if v.status == "skipped"]:
        return replace(whole, status="skipped", kind=skipped[0].kind, message=skipped[0].message)
    if whole.elements and not whole.judged:
        message = "no element has a finite bound on this input, so no value was judged"
        return replace(whole, status="skipped", kind=Kind.UNJUDGED, message=message)
    return whole


def _refusal_mismatch(by_rank: Mapping[int, Verdict]) -> Violation | None:
    refusing = [rank for rank, v in by_rank.items() if v.refused]
    went_on = any(
        not v.refused and (v.status != "error" or v.kind == Kind.HANG) for v in by_rank.values()
    )
    if not (refusing and went_on):
        return None
    reason = by_rank[refusing[0]].message
    message = f"only {name_ranks(refusing)} refused the input ({reason}); all ranks must agree"
    return Violation(Kind.REFUSAL_MISMATCH, message)


def _disagreement(case: Case, by_rank: Mapping[int, Verdict]) -> Violation | None:
    """A wrong answer on some ranks is a difference between them too, and is not told twice."""
    if (
        len(by_rank) < case.world_size
        or len({v.calls for v in by_rank.values()}) > 1
        or any(v.digest is None for v in by_rank.values())
        or any(each.kind in _WRONG_ANSWERS for v in by_rank.values() for each in v.violations)
    ):
        return None
    for members in case.sample.groups(case.world_size):
        if differing := [r for r in members if by_rank[r].digest != by_rank[members[0]].digest]:
            message = (
                f"every rank is within the bound, but {name_ranks(differing)} returned other bits "
                f"than rank {members[0]}: the order of the adds depends on the rank"
            )
            return Violation(Kind.RANKS_DISAGREE, message)
    return None


def _merge_red(
    whole: Verdict, red: dict[int, Verdict], between: Violation | None, world_size: int
) -> Verdict:
    # When a rank dies, its peers raise "connection closed": lead with the cause.
    place = {kind: index for index, kind in enumerate(_CAUSES_FIRST)}
    order = sorted(red, key=lambda r: (place.get(red[r].kind, len(place)), red[r].waiting))
    first = red[order[0]]
    lines = [f"rank {order[0]}: {first.message}"]
    if first.status == "failed" and world_size > 1:
        lines[0] += f"; only {name_ranks(list(red))}" if len(red) < world_size else "; on all ranks"
    lines += [f"rank {rank}: {v.message}" for rank, v in red.items() if v.message != first.message]
    violations = [
        violation
        for rank in order
        for violation in red[rank].violations or [Violation(red[rank].kind, red[rank].message)]
        if rank == order[0] or not _follows_from(first, red[rank], violation)
    ]
    if between:
        lines.append(between.message)
        violations.append(between)
    return replace(
        whole,
        status=first.status,
        kind=first.kind,
        message="\n".join(lines),
        violations=worst_of_each(violations),
    )


def _follows_from(cause: Verdict, verdict: Verdict, violation: Violation) -> bool:
    """Whether a rank only suffered from the one that died, raised or hung."""
    lost_a_peer = violation.kind == Kind.EXCEPTION and bool(_LOST_A_PEER.search(violation.message))
    return cause.status == "error" and (lost_a_peer or verdict.waiting)


def with_details(verdict: Verdict, details: Mapping[int, str]) -> Verdict:
    """Add each rank's traceback and output to the message, those that are the same only once."""
    texts = {text.strip(): rank for rank, text in sorted(details.items(), reverse=True)}
    lines = [f"--- rank {rank} ---\n{text}" for text, rank in reversed(texts.items()) if text]
    return replace(verdict, message="\n".join([verdict.message, *lines]))


def to_result(case: Case, seed: int, verdict: Verdict) -> Result:
    judged = verdict.judged / verdict.elements if verdict.elements else 0.0
    return Result(
        case.id,
        case.op,
        case.provider,
        case.dtype,
        case.mode,
        case.world_size,
        seed,
        verdict.status,
        kind=verdict.kind,
        message=verdict.message,
        violations=verdict.violations,
        judged=float(f"{judged:.6g}"),
        departures=verdict.departures,
        error_share=verdict.error_share,
        observed=verdict.observed,
        speed=verdict.speed,
    )
