"""Holds a whole run to its known failures."""

from collections.abc import Sequence
from pathlib import Path

from bench.host.known.entries import KnownFailure, KnownFailures
from bench.host.known.traits import wildcard
from bench.host.store.target_run import TargetRun


def known_failures(run: TargetRun) -> KnownFailures:
    record = run.record
    arch = record.hardware.arch if record.hardware else ""
    return KnownFailures(record.known_failures, record.started[:10], record.packages, arch)


def shipped_for(target: str) -> list[KnownFailure]:
    from bench.host.known.file import load_shipped

    return load_shipped(target)


def apply_known(
    run: TargetRun, own: Sequence[KnownFailure], shipped: Sequence[KnownFailure]
) -> KnownFailures:
    """Give the run these entries, and judge its results by them afresh."""
    if not (run.record.settings or {}).get("shipped_known_failures", True):
        shipped = []
    subjects = {"/".join(case_id.split("/")[:2]) for case_id in run.planned}

    def concerns_the_plan(entry: KnownFailure) -> bool:
        return any(map(wildcard("/".join(entry.case.split("/")[:2])).match, subjects))

    run.record.known_failures = [*own, *filter(concerns_the_plan, shipped)]
    known = known_failures(run)
    for result in run.everything:
        known.apply(result)
    return known


def try_files(run: TargetRun, paths: Sequence[Path]) -> None:
    """The files add to the run's own. One that the run used takes the place of its old text."""
    from bench.host.known.file import load_known

    target, files = run.target.partition("+")[0], {str(path.resolve()) for path in paths}
    kept = [e for e in run.record.known_failures if not e.shipped and e.file not in files]
    apply_known(run, [*kept, *load_known(paths, target)], shipped_for(target))
