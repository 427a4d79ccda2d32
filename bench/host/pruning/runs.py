"""Which runs of a folder are still needed, and deleting the others."""

import re
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from bench.host.pruning.items import Item, last_written, size_of
from bench.host.schedule.carried import drew_as_widely, drew_lots
from bench.host.store.folders import LOCK, hold_folder, target_folders
from bench.host.store.record import RunRecord, RunState
from bench.host.store.target_run import TargetRun, read_record
from bench.host.verdict.coverage import covers, is_baseline_of
from bench.model.errors import UsageError
from bench.system.locks import try_lock

RECENT = "one of the latest"
PATIENCE_DAYS = 7
"""A target that has not ended may wait in a cluster's queue, where it holds no lock."""
_OUR_NAME = re.compile(r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\dZ(-\d+)?")
_REPORTS: tuple[str, ...] = ("report.html", "summary.md", ".report.html.*", ".summary.md.*")
_OF_A_TARGET: tuple[str, ...] = (
    *_REPORTS,
    *("environment.json", "request.json", "models.json", "plan.txt", "plan.jsonl", "junit-*.xml"),
    *("results.jsonl", "external.jsonl", "lost.jsonl", "carried.jsonl"),
    *("stopped.txt", "damaged.txt", "plugins", "external", "slurm"),
    *(LOCK, ".harness-*", ".files-*", ".*.[0-9]*"),
)
_DOOMED = ".pruned-"


@dataclass
class StoredRun:
    folder: Path
    records: dict[Path, RunRecord] = field(default_factory=dict)
    """By target folder, those that can be read."""
    kept: list[str] = field(default_factory=list)
    in_progress: bool = False

    @classmethod
    def read(cls, folder: Path) -> "StoredRun":
        run = cls(folder)
        try:
            for target in target_folders(folder):
                try:
                    run.records[target] = read_record(target)[0]
                except UsageError:
                    run.kept.append(f"the record of {target.name} cannot be read")
            run.kept += _not_ours(folder)
            run.kept += (busy := list(run._activity()))
            run.in_progress = bool(busy)
        except OSError as error:
            run.kept.append(f"it cannot be read ({error.strerror})")
        return run

    def _activity(self) -> Iterator[str]:
        for target, record in self.records.items():
            # In this order, since a look at the lock could turn away a target that is starting.
            unended = record.state in (RunState.QUEUED, RunState.RUNNING) or (
                record.state != RunState.FINISHED and _is_resumed(target)
            )
            if unended and time.time() - last_written(target) < PATIENCE_DAYS * 86_400:
                yield f"{target.name} has not ended, and may be in progress"
            elif _is_locked(target):
                yield f"{target.name} is in progress"


def _is_resumed(target: Path) -> bool:
    """Resuming stores the request again, and the record keeps its state while the job waits."""
    with suppress(FileNotFoundError):
        files = (target / "request.json", target.parent / "summary.md")
        asked, reported = (path.stat().st_mtime for path in files)
        return asked > reported
    return False


def _is_locked(target: Path) -> bool:
    with suppress(FileNotFoundError), (target / LOCK).open() as file:
        return not try_lock(file, shared=True)
    return False


def _not_ours(folder: Path) -> list[str]:
    targets = target_folders(folder)
    if folder.is_symlink():
        return ["it is a link"]
    if not _OUR_NAME.fullmatch(folder.name):
        return ["it was named by hand"]
    if not targets:
        return ["it holds no run"]
    expected = [(path, _REPORTS) for path in folder.iterdir() if path not in targets]
    expected += [(path, _OF_A_TARGET) for target in targets for path in target.iterdir()]
    foreign = [path for path, names in expected if not any(fnmatch(path.name, n) for n in names)]
    foreign += filter(Path.is_symlink, targets)
    return [f"it holds {min(foreign).relative_to(folder)}, which is not ours"] if foreign else []


def _stands_in_for(newer: RunRecord, older: RunRecord) -> bool:
    """Whether any command line that would take `older` as its baseline would take `newer`."""
    as_if_typed = replace(older, selection=replace(older.selection, suite=older.suite))
    return not newer.listed_cases and covers(newer, as_if_typed)


def _is_a_baseline(target: Path) -> bool:
    with suppress(UsageError):
        run = TargetRun.load(target)
        return is_baseline_of(run, run)
    return False


def _keep_for_each_target(
    runs: Sequence[StoredRun],
    reason: str,
    serves: Callable[[Path, RunRecord], bool],
    stands_in_for: Callable[[RunRecord, RunRecord], bool],
) -> None:
    """The next command line is not known, so the newest night for any command line stays."""
    found: defaultdict[str, list[RunRecord]] = defaultdict(list)
    for run in runs:
        names = []
        for target, record in run.records.items():
            newer = found[target.name]
            if not any(stands_in_for(each, record) for each in newer) and serves(target, record):
                newer.append(record)
                names.append(target.name)
        if names:
            run.kept.append(f"{reason} {', '.join(names)}")


def _keep_last_comparisons(runs: Sequence[StoredRun]) -> None:
    """`bench report` and `bench accept` compare a target's latest night with these again."""
    wanted: dict[str, str | None] = {}
    for run in runs:
        for target, record in run.records.items():
            if target.name in wanted and wanted[target.name] == record.started:
                run.kept.append(f"the latest night of {target.name} was compared with it")
            elif record.baseline is not None:
                wanted.setdefault(target.name, record.baseline)


def judged(folders: Sequence[Path], keep: int) -> list[StoredRun]:
    """The runs, each with the reasons for which it stays. Both lists have the newest first."""
    runs = list(map(StoredRun.read, folders))
    # A nightly looks only among dated runs, so no other run can take the place of one.
    dated = [run for run in runs if _OUR_NAME.fullmatch(run.folder.name) and run.records]
    for run in dated[:keep]:
        run.kept.insert(0, RECENT)
    _keep_for_each_target(
        dated, "the next baseline of", lambda target, _: _is_a_baseline(target), _stands_in_for
    )
    _keep_for_each_target(
        dated, "it hands on the draws of", lambda _, record: drew_lots(record), drew_as_widely
    )
    _keep_last_comparisons(dated)
    for link in filter(Path.is_symlink, folders[0].parent.iterdir()) if folders else ():
        for run in runs:
            if link != run.folder and link.resolve().is_relative_to(run.folder.resolve()):
                run.kept.append(f"the link {link.name} points to it")
    return runs


def run_items(runs: Sequence[StoredRun], parent: Path) -> Iterator[Item]:
    for run in runs:
        size = None if run.kept else size_of(run.folder)
        yield Item(str(run.folder), partial(_delete, run.folder), "; ".join(run.kept), size)
    for rest in sorted(parent.glob(f"{_DOOMED}*")):  # Of a prune that was killed.
        if _OUR_NAME.fullmatch(rest.name.removeprefix(_DOOMED)) and not rest.is_symlink():
            yield Item(str(rest), partial(shutil.rmtree, rest), size=size_of(rest))


def _delete(folder: Path) -> None:
    """Out of sight first: a kill must not leave half of a night to be read as a whole one."""
    if objections := StoredRun.read(folder).kept:  # It may have been resumed since it was listed.
        raise UsageError(objections[0])
    with ExitStack() as locks:
        for target in target_folders(folder):
            locks.enter_context(hold_folder(target))
        doomed = folder.rename(folder.with_name(_DOOMED + folder.name))
    shutil.rmtree(doomed)
