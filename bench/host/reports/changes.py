"""What changed between two runs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bench.host.reports.slowdowns import FLOOR, ceiling_ratio, slowdowns
from bench.host.reports.text import by_cause, headline
from bench.host.runs import TargetRun
from bench.model.results import Result


@dataclass(frozen=True)
class Change:
    target: str
    text: str
    cases: Sequence[str] = ()
    regression: bool = False


@dataclass
class Changes:
    new_failures: list[Change] = field(default_factory=list)
    lost_coverage: list[Change] = field(default_factory=list)
    slowdowns: list[Change] = field(default_factory=list)
    flakes: list[Change] = field(default_factory=list)
    fixes: list[Change] = field(default_factory=list)
    environment: list[Change] = field(default_factory=list)
    compared: int = 0

    def sections(self) -> dict[str, list[Change]]:
        """Those that are not empty, by title."""
        named = {name.replace("_", " "): each for name, each in vars(self).items()}
        return {title: each for title, each in named.items() if isinstance(each, list) and each}

    @property
    def regressed(self) -> bool:
        return any(change.regression for each in self.sections().values() for change in each)


def compare(old: Sequence[TargetRun], new: Sequence[TargetRun]) -> Changes:
    """Targets are paired by name. Two lone targets are paired anyway, as twin nodes."""
    changes, earlier = Changes(), {run.target: run for run in old}
    if len(old) == len(new) == 1:
        earlier = {new[0].target: old[0]}
    for run in new:
        before = earlier.pop(run.target, None)
        if before is None:
            changes.environment.append(Change(run.target, "no earlier result to compare with"))
        _compare_target(before or TargetRun.absent(run.folder), run, changes)
    for name, run in earlier.items():
        cases = [result.id for result in _by_case(run).values() if result.ran]
        changes.lost_coverage.append(Change(name, "the target is gone", cases, regression=True))
    return changes


def _by_case(run: TargetRun) -> dict[str, Result]:
    """The worst result over each case's seeds, since two nights may use different ones."""

    def badness(result: Result) -> tuple[bool, ...]:
        return (result.ran, result.red, result.status == "xfailed", not result.flaky)

    worst: dict[str, Result] = {}
    for result in run.everything:
        if result.id not in worst or badness(result) > badness(worst[result.id]):
            worst[result.id] = result
    return worst


def _compare_target(old: TargetRun, new: TargetRun, changes: Changes) -> None:
    before, after, name = _by_case(old), _by_case(new), new.target
    failures, timed = [], []
    flakes: defaultdict[tuple[str, bool], list[str]] = defaultdict(list)
    fixes: defaultdict[str, list[str]] = defaultdict(list)
    for now in (result for result in after.values() if result.ran):
        then = before.get(now.id)
        then = then if then and then.ran else None
        changes.compared += then is not None
        was_so = then is not None and then.red and then.kind == now.kind
        if now.flaky:
            flakes[f"{now.kind} at first, and right in a retry", not was_so].append(now.id)
        elif now.red and not was_so:
            failures.append(now)
        elif then and now.status == "passed" and then.flaky:
            flakes["flaky before, and right this time", False].append(now.id)
        elif then and now.status == "passed" and then.status != "passed":
            fixes[f"{now.op}/{now.provider}: {then.kind} is gone"].append(now.id)
        elif then and then.speed.get("us") and now.speed.get("us"):
            timed.append((then, now))
    for group in by_cause(failures):
        text = f"{group[0].op}/{group[0].provider}: {group[0].kind}: {headline(group[0])}"
        changes.new_failures.append(Change(name, text, [r.id for r in group], regression=True))
    changes.flakes += [Change(name, text, cases, worse) for (text, worse), cases in flakes.items()]
    changes.fixes += [Change(name, text, cases) for text, cases in fixes.items()]
    changes.lost_coverage += _lost(before, after, old, new)
    if old.hardware == new.hardware:
        changes.slowdowns += [_slowdown(name, *pair, noise) for pair, noise in slowdowns(timed)]
        moved = max((ceiling_ratio(pair) - 1 for pair in timed), key=abs, default=0.0)
        if abs(moved) > FLOOR:
            changes.environment.append(Change(name, f"the device's ceiling moved by {moved:+.0%}"))
    elif timed:
        changes.environment.append(Change(name, "speeds are not compared across devices"))
    if old.hardware and new.hardware:
        changes.environment += [Change(name, text) for text in _stack_changes(old, new)]


def _slowdown(target: str, then: Result, now: Result, noise: float) -> Change:
    old, new = then.speed, now.speed
    text = f"{new['us'] / old['us'] - 1:.0%} slower, {old['us']:g} -> {new['us']:g} us"
    text += f" (noise {noise:.0%})"
    return Change(target, text, [now.id], regression=True)


def _lost(
    before: Mapping[str, Result], after: Mapping[str, Result], old: TargetRun, new: TargetRun
) -> list[Change]:
    planned, left_out = set(new.planned), new.environment["left_out"]
    problems = [text.partition("\n")[0] for text in new.problems()]
    lost: defaultdict[str, list[str]] = defaultdict(list)
    for then in (result for result in before.values() if result.ran):
        now = after.get(then.id)
        if now is None and problems and (then.id in planned or not planned):
            lost[f"never reported: {problems[0]}"].append(then.id)
        elif now is None and then.id != f"external/{then.provider}/suite":
            lost[f"{then.provider}: {left_out.get(then.provider, 'no longer run')}"].append(then.id)
        elif now and not now.ran:
            lost[f"{then.provider}: {now.status}: {headline(now)}"].append(then.id)
        elif now and now.status == "passed" and then.speed and not now.speed:
            lost[f"{then.provider}: no longer timed"].append(then.id)
    if problems and not lost and not old.problems():
        lost[problems[0]] = []
    return [Change(new.target, text, cases, regression=True) for text, cases in lost.items()]


def stack_of(run: TargetRun) -> dict[str, Any]:
    """The facts that could explain a change."""
    environment = run.environment
    hardware, image = environment.get("hardware", {}), environment.get("image", {})
    torch = environment.get("torch", {})
    return {
        "device": hardware.get("name"),
        "arch": hardware.get("arch"),
        "devices": hardware.get("devices"),
        "driver": hardware.get("driver") or None,
        "kernel": environment.get("kernel"),
        "base image": image.get("base"),
        "base digest": image.get("base_digest") or image.get("base_id"),
        "image": image.get("id"),
        "python": environment.get("python"),
        "torch build": torch.get("version"),
        "cuda": torch.get("cuda"),
        "hip": torch.get("hip"),
        "accel-bench": environment.get("bench_version"),
    }


def _stack_changes(old: TargetRun, new: TargetRun) -> Iterator[str]:
    before, after = (
        stack_of(run)
        | {f"package {name}": v for name, v in run.environment.get("packages", {}).items()}
        | {f"${name}": value for name, value in run.environment.get("variables", {}).items()}
        for run in (old, new)
    )
    for key in before | after:
        if before.get(key) != after.get(key):
            yield f"{key}: {before.get(key) or 'none'} -> {after.get(key) or 'none'}"
