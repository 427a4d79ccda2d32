"""The little that history needs of one target's run, small enough to keep for every night."""

import base64
import hashlib
import json
import statistics
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from bench.host.store.record import RunRecord
from bench.host.store.target_run import MOST_DAMAGE_NAMED, TargetRun
from bench.host.verdict.causes import cause_of, headline
from bench.host.verdict.coverage import by_case
from bench.host.verdict.outcome import usual_reason
from bench.model.ids import format_1_id
from bench.model.results import Kind, Result

Spot = tuple[str, str]
"""A host, and one of its devices. An empty device means the host as a whole."""
Placement = tuple[Spot, ...]
"""Where the ranks of a case ran. It is empty if that is not known."""
MOST_CHARACTERS = 300
SHORTEST_US, LARGEST = 1e-6, 1e15
"""A measurement beyond these is damage."""


@dataclass
class Failure:
    """The cases that failed of one cause, in one placement."""

    key: str
    subject: str
    kinds: list[Kind]
    headline: str
    placement: Placement
    known: bool
    right_in_retry: bool
    cases: list[str] = field(default_factory=list)


@dataclass
class Speed:
    cases: int
    us: float
    """The geometric mean."""


@dataclass
class Digest:
    record: RunRecord
    failures: list[Failure]
    passes: dict[str, list[tuple[Placement, str]]]
    """By subject, which is op/provider. The cases are `packed`."""
    owed: dict[str, str]
    """By subject, the cases that were planned or lost, and did not run. They are `packed`."""
    respelled: dict[str, str]
    """Today's ids, by those that format 1 had for them."""
    speeds: dict[str, Speed]
    """By kernel, which is op/provider/mode."""
    flaws: list[str]
    """Why some of its results say nothing."""

    @property
    def ran(self) -> bool:
        return bool(self.passes or self.failures)


@dataclass
class Timings:
    by_kernel: dict[str, dict[str, dict[str, float]]]
    """The `speed` of each timed case."""


def fingerprint(case_id: str) -> int:
    digest = hashlib.blake2b(case_id.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest)


def packed(cases: Iterable[str]) -> str:
    """History only ever asks whether a case is among these, so fingerprints will do."""
    return base64.b64encode(array("Q", sorted(map(fingerprint, cases)))).decode()


def among(packed_cases: str, wanted: Mapping[int, str]) -> frozenset[str]:
    """Those of the wanted cases, given by fingerprint, that were packed."""
    return frozenset(filter(None, map(wanted.get, array("Q", base64.b64decode(packed_cases)))))


def subject_of(case_id: str) -> str:
    return "/".join(case_id.split("/", 2)[:2])


def cause_key(result: Result) -> str:
    """The same on every night, and whether or not a known failure excuses the result."""
    parts = cause_of(replace(result, status="failed", known=""))
    text = json.dumps(parts, default=sorted)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _recorded_placement(record: RunRecord) -> Placement:
    """For results that do not say where they ran. Only Slurm's node was ever recorded."""
    jobs = [machine.slurm for machine in record.shards.values()] or [record.slurm]
    nodes = {job.node if job else None for job in jobs}
    if len(nodes) > 1 or not (node := nodes.pop()):
        return ()
    devices = [] if record.shards else [f"device {each.get('index')}" for each in record.devices]
    return tuple((node, device) for device in devices or [""])


def _placement(result: Result) -> Placement:
    devices = ["" if name == "cpu" else name for name in result.devices] or [""] * len(result.hosts)
    return tuple(sorted(set(zip(result.hosts, devices, strict=False))))


def _was_checked(result: Result) -> bool:
    """A case that was given up on is red, but never ran."""
    return result.ran and result.kind != Kind.GIVEN_UP


def _failures(results: Iterable[Result], usual: Placement) -> list[Failure]:
    found: dict[object, Failure] = {}
    for result in results:
        known, placement = result.status == "xfailed", _placement(result) or usual
        subject = subject_of(result.id)
        group = (cause_of(result), subject, placement, result.flaky)
        if group not in found:
            words = headline(result)[:MOST_CHARACTERS]
            found[group] = Failure(
                cause_key(result), subject, result.kinds, words, placement, known, result.flaky
            )
        found[group].cases.append(result.id)
    return list(found.values())


def _passes(run: TargetRun, worst: Mapping[str, Result], usual: Placement) -> dict[str, Placement]:
    """The cases that passed with every seed."""
    unsettled = {case_id for case_id, _ in run.unsettled()[0]}
    passes = {
        case_id: _placement(result) or usual
        for case_id, result in worst.items()
        if result.status == "passed" and case_id not in unsettled
    }
    for name, results in run.external_suites().items():  # A suite is a result only when it fails.
        whole = f"external/{name}/suite"
        if whole not in worst and any(result.ran for result in results):
            passes[whole] = usual
    return passes


def _timings(results: Iterable[Result]) -> Timings:
    by_kernel: defaultdict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    for result in results:
        speed = result.speed
        if speed.get("us", 0) > SHORTEST_US and all(0 <= v < LARGEST for v in speed.values()):
            by_kernel[result.kernel][result.id] = result.speed
    return Timings(dict(by_kernel))


def digest_of(run: TargetRun) -> tuple[Digest, Timings]:
    record, usual = run.record, _recorded_placement(run.record)
    flaws = [*map(str, run.damaged[:MOST_DAMAGE_NAMED]), *record.doubts]
    worst = {} if record.doubts else by_case(run)
    failed = [r for r in run.everything if worst and r.status != "passed" and _was_checked(r)]
    passes = _passes(run, worst, usual) if worst else {}
    if passes and record.canary and not record.canary.caught:
        flaws.append("the must-fail canary was not caught, so its passes prove nothing")
        passes = {}
    if not (passes or failed or flaws):
        reason = next(iter(run.gaps()), None) or usual_reason(run.everything)
        flaws.append("no case was checked: " + reason.partition("\n")[0][:MOST_CHARACTERS])

    passed: defaultdict[str, defaultdict[Placement, list[str]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for case_id, placement in passes.items():
        passed[subject_of(case_id)][placement].append(case_id)
    lost = [] if record.loss_accepted else [result.id for result in run.lost]
    owed = defaultdict(list)
    for case_id in {*run.planned, *worst, *lost} - passes.keys() - {r.id for r in failed}:
        owed[subject_of(case_id)].append(case_id)
    fixed = (i for i, result in worst.items() if not result.origin.by_chance)
    timings = _timings(worst[case_id] for case_id in passes if case_id in worst)
    digest = Digest(
        replace(record, known_failures=[], left_out=[], plan_notes=[]),
        _failures(failed, usual),
        {
            subject: [(placement, packed(cases)) for placement, cases in each.items()]
            for subject, each in passed.items()
        },
        {subject: packed(cases) for subject, cases in owed.items()},
        {old: case_id for case_id in fixed if (old := format_1_id(case_id)) != case_id},
        {
            kernel: Speed(len(cases), statistics.geometric_mean(s["us"] for s in cases.values()))
            for kernel, cases in timings.by_kernel.items()
        },
        flaws,
    )
    return digest, timings
