"""A rank's verdict on a case, and how those of all ranks become one result."""

import importlib.metadata
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from bench.model.cases import Case
from bench.model.results import Kind, Result, Status
from bench.registry import Provider


@dataclass
class Verdict:
    status: Status
    kind: Kind = Kind.NONE
    message: str = ""
    detail: str = ""
    """A traceback, a stack dump or the rank's last output."""
    calls: int = 0
    """How many calls returned."""
    refused: bool = False
    digest: int | None = None
    """Of the result's bits, where they must be the same on all ranks."""
    error_share: float | None = None
    observed: dict[str, str] = field(default_factory=dict)
    departures: dict[str, Any] = field(default_factory=dict)
    speed: dict[str, float] = field(default_factory=dict)
    waiting: bool = False
    """This rank is stuck in a collective, so the cause may be another."""
    healthy: bool = True
    """Whether this rank can take another case."""


def raised(error: Exception, kind: Kind) -> Verdict:
    summary = f"{type(error).__name__}: {error}".strip()[:2000]
    return Verdict("error", kind, summary, traceback.format_exc()[-16_000:], healthy=False)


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


def name_ranks(ranks: list[int]) -> str:
    return ("rank " if len(ranks) == 1 else "ranks ") + ", ".join(map(str, ranks))


def merge(case: Case, verdicts: Mapping[int, Verdict]) -> Verdict:
    """The verdict of the whole case. Ranks that were only kept waiting have none."""
    by_rank = dict(sorted(verdicts.items()))
    shares = [v.error_share for v in by_rank.values() if v.error_share is not None]
    whole = Verdict(
        "passed",
        error_share=max(shares, default=None),
        observed={key: value for v in by_rank.values() for key, value in v.observed.items()},
        departures=next((v.departures for v in by_rank.values() if v.departures), {}),
        speed=max((v.speed for v in by_rank.values()), key=lambda speed: speed.get("us", 0)),
        healthy=len(by_rank) == case.world_size
        and all(v.healthy for v in by_rank.values())
        and len({(v.calls, v.status == "error", v.refused) for v in by_rank.values()}) == 1,
    )
    refusing = [rank for rank, v in by_rank.items() if v.refused]
    red = {rank: v for rank, v in by_rank.items() if v.status in ("failed", "error")}
    if 0 < len(refusing) < case.world_size and all(v.kind == Kind.HANG for v in red.values()):
        reason = by_rank[refusing[0]].message
        message = f"only {name_ranks(refusing)} refused the input ({reason}); all ranks must agree"
        return replace(whole, status="error", kind=Kind.REFUSAL_MISMATCH, message=message)
    if red:
        return _merge_red(whole, red, case.world_size)
    if skipped := [v for v in by_rank.values() if v.status == "skipped"]:
        return replace(whole, status="skipped", kind=skipped[0].kind, message=skipped[0].message)
    for members in case.sample.groups(case.world_size):
        if differing := [r for r in members if by_rank[r].digest != by_rank[members[0]].digest]:
            message = (
                f"every rank is within the bound, but {name_ranks(differing)} returned other bits "
                f"than rank {members[0]}: the order of the adds depends on the rank"
            )
            return replace(whole, status="failed", kind=Kind.RANKS_DISAGREE, message=message)
    return whole


def _merge_red(whole: Verdict, red: dict[int, Verdict], world_size: int) -> Verdict:
    # When a rank dies, its peers raise "connection closed": lead with the cause.
    order = (Kind.CRASH, Kind.START_UP, Kind.LIBRARY, Kind.HARNESS, Kind.EXCEPTION, Kind.HANG)
    place = {kind: index for index, kind in enumerate(order)}
    lead = min(red, key=lambda r: (place.get(red[r].kind, len(order)), red[r].waiting))
    first = red[lead]
    lines = [f"rank {lead}: {first.message}"]
    if first.status == "failed" and world_size > 1:
        lines[0] += f"; only {name_ranks(list(red))}" if len(red) < world_size else "; on all ranks"
    lines += [f"rank {rank}: {v.message}" for rank, v in red.items() if v.message != first.message]
    details = {v.detail.strip(): rank for rank, v in reversed(red.items()) if v.detail.strip()}
    lines += [f"--- rank {rank} ---\n{text}" for text, rank in reversed(details.items())]
    return replace(whole, status=first.status, kind=first.kind, message="\n".join(lines))


def to_result(case: Case, seed: int, verdict: Verdict) -> Result:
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
        departures=verdict.departures,
        error_share=verdict.error_share,
        observed=verdict.observed,
        speed=verdict.speed,
    )
