"""Each kernel's time from night to night, and the slowdowns that have stayed."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from bench.host.history.differences import changes
from bench.host.history.findings import Slowdown, Trend
from bench.host.history.index import Key
from bench.host.history.ledger import Ledger
from bench.host.history.nights import Reader, Run
from bench.host.store.record import RunState, Selection
from bench.host.verdict.slowdowns import Pair, slowdowns
from bench.model.results import Result


@dataclass
class Step:
    """One kernel, from one night to another."""

    ratio: float
    slower: dict[str, tuple[float, float]] = field(default_factory=dict)
    """For each case that is slower beyond the noise: its time before, and the end of that noise."""


@dataclass
class Steps:
    by_kernel: dict[str, Step]


def _timed(kernel: str, case_id: str, speed: dict[str, float]) -> Result:
    op, provider, mode = kernel.rsplit("/", 2)
    return Result(case_id, op, provider, "", mode, 1, 0, "passed", speed=speed)


class Speeds:
    """Of one target on one model of device."""

    def __init__(self, reader: Reader, ledger: Ledger, runs: Sequence[Run]) -> None:
        self._reader, self._ledger, self._runs = reader, ledger, runs
        self._timings = lru_cache(4)(lambda run: reader.timings(run).by_kernel)
        self._steps: dict[tuple[Run, Run, Run], Steps] = {}

    def _step(self, kernel: str, old: Run, new: Run, witness: Run) -> Step | None:
        """A case must be slower than in `witness` too, so that one quick night is no slowdown."""
        runs = (old, new, witness)
        if runs not in self._steps:
            name = " ".join(["steps", *(f"{run.night}/{run.folder.name}" for run in runs)])
            stamps = [run.stamp or "" for run in runs]
            key = Key(name, witness.night, " ".join(stamps) if all(stamps) else None)
            if not (steps := self._reader.index.get(key, Steps)):
                self._reader.index.put(key, steps := self._compare(*runs))
            self._steps[runs] = steps
        return self._steps[runs].by_kernel.get(kernel)

    def _compare(self, old: Run, new: Run, witness: Run) -> Steps:
        earlier, before, after = map(self._timings, (witness, old, new))
        pairs: list[Pair] = []
        steps = {}
        for kernel in before.keys() & after.keys():
            then, now = before[kernel], after[kernel]
            if shared := sorted(then.keys() & now.keys()):
                ratios = (now[case]["us"] / then[case]["us"] for case in shared)
                steps[kernel] = Step(statistics.geometric_mean(ratios))
                pairs += [(_timed(kernel, c, then[c]), _timed(kernel, c, now[c])) for c in shared]
        for (was, result), noise in slowdowns(pairs):
            kernel = result.kernel
            usual = max(was.speed["us"], earlier.get(kernel, {}).get(result.id, was.speed)["us"])
            if result.speed["us"] > (limit := usual * (1 + noise)):
                steps[kernel].slower[result.id] = was.speed["us"], limit
        return Steps(steps)

    def trends(self, nights: Sequence[str]) -> Iterator[Trend]:
        for kernel in sorted({kernel for run in self._runs for kernel in run.digest.speeds}):
            runs = [run for run in self._runs if kernel in run.digest.speeds]
            levels, steps = self._levels(kernel, runs)
            if len(levels) < 2:
                continue
            whole = _fullest(kernel, list(levels))
            speed, hardware = whole[-1].digest.speeds[kernel], runs[-1].record.hardware
            us = {run.night: speed.us * level / levels[whole[-1]] for run, level in levels.items()}
            yield Trend(
                runs[-1].target,
                kernel,
                hardware.name if hardware else "",
                speed.cases,
                [us.get(night) for night in nights],
                levels[whole[-1]] / levels[whole[0]] - 1,
                list(self._slowdowns(kernel, steps, whole, runs[-1])),
            )

    def _levels(
        self, kernel: str, runs: Sequence[Run]
    ) -> tuple[dict[Run, float], list[tuple[Run, Run, Step]]]:
        """Each run is set against the last one that was not narrowed, through the cases of both."""
        levels, reference, steps = {runs[0]: 1.0}, {runs[0]: runs[0]}, []
        whole = runs[0]
        for run in runs[1:]:
            is_whole = _fullest(kernel, [whole, run])[-1] is run
            for old in dict.fromkeys([whole, next(reversed(levels))]):
                if step := self._step(kernel, old, run, reference[old]):
                    levels[run], reference[run] = levels[old] * step.ratio, old
                    steps.append((old, run, step))
                    break
            else:
                if is_whole:  # All its cases are new.
                    levels, reference, steps = {run: 1.0}, {run: run}, []
            whole = run if is_whole else whole
        return levels, steps

    def _slowdowns(
        self, kernel: str, steps: Sequence[tuple[Run, Run, Step]], whole: Sequence[Run], last: Run
    ) -> Iterator[Slowdown]:
        found = [(old, new, step, False) for old, new, step in steps if step.slower]
        if len(whole) > 2 and (creep := self._step(kernel, whole[0], whole[-1], whole[1])):
            found += [(whole[0], whole[-1], creep, True)] if creep.slower else []
        if not found:
            return
        times = {**self._timings(whole[-1]).get(kernel, {}), **self._timings(last).get(kernel, {})}
        now = {case: speed["us"] for case, speed in times.items()}
        named: dict[str, float] = {}
        for old, new, step, gradual in found:
            stayed = {
                case: before
                for case, (before, limit) in step.slower.items()
                if now.get(case, 0) > limit
                if case not in named or (not gradual and before > named[case])
            }
            if stayed:
                named |= {case: step.slower[case][1] for case in stayed}
                yield self._slowdown(old, new, gradual, stayed, now)

    def _slowdown(
        self,
        old: Run,
        new: Run,
        gradual: bool,
        before: Mapping[str, float],
        now: Mapping[str, float],
    ) -> Slowdown:
        cases = sorted(before, key=lambda case: before[case] / now[case])
        was_on, is_on = (self._ledger.spots(self._ledger.of_run[run]) for run in (old, new))
        changed = changes(old, new, was_on, is_on)
        worst = cases[0]
        return Slowdown(new.night, old.night, gradual, cases, before[worst], now[worst], changed)


def _fullest(kernel: str, runs: Sequence[Run]) -> list[Run]:
    """Those that were not narrowed or cut short, as far as this kernel goes."""
    most = max(run.digest.speeds[kernel].cases for run in runs)
    return [run for run in runs if run.digest.speeds[kernel].cases == most or _is_whole(run)]


def _is_whole(run: Run) -> bool:
    record = run.record
    chosen = replace(record.selection, suite="", ops=[], providers=[], modes=[]) != Selection()
    return record.state == RunState.FINISHED and not (chosen or record.listed_cases or record.shard)


def trends(reader: Reader, ledger: Ledger) -> list[Trend]:
    """Speeds are not compared across models of device."""
    by_device = defaultdict(list)
    for run in reader.runs:
        if run.digest.speeds:
            by_device[run.target, run.record.hardware and run.record.hardware.name].append(run)
    nights = [night.name for night in reader.nights]
    found = [t for runs in by_device.values() for t in Speeds(reader, ledger, runs).trends(nights)]
    return sorted(found, key=lambda t: (not t.slowdowns, -abs(t.change), t.target, t.kernel))
