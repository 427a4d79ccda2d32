"""A target's folder in a run: what is stored there, and what it adds up to."""

import fcntl
import itertools
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from bench.host.known import Known, KnownFailures
from bench.host.store.decoding import decode
from bench.model.cases import DTYPES
from bench.model.errors import Exit, UsageError
from bench.model.results import Result
from bench.registry import is_variant

FORMAT_VERSION = 1


def runs_folder(nightly: bool) -> Path:
    return Path("runs/nightly" if nightly else "runs")


def dated_runs(parent: Path) -> list[Path]:
    """The newest first."""
    folders = [folder for folder in parent.glob("[0-9]*Z*") if target_folders(folder)]
    return sorted(folders, key=lambda f: (f.name.partition("Z")[0], len(f.name), f.name))[::-1]


def new_run_folder(parent: Path) -> Path:
    """A dated folder that no other run has."""
    parent.mkdir(parents=True, exist_ok=True)
    stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H-%M-%SZ")
    for number in itertools.count(1):
        folder = parent / (stamp if number == 1 else f"{stamp}-{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


@contextmanager
def hold_folder(folder: Path) -> Iterator[None]:
    """The lock dies with its process."""
    with (folder / ".lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another process is still writing {folder}") from None
        yield


def write_atomically(path: Path, text: str) -> None:
    """A full disk or a kill leaves the earlier version whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, "utf-8", errors="backslashreplace")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def as_lines(results: Iterable[Result]) -> str:
    return "".join(json.dumps(result.to_json()) + "\n" for result in results)


def _read_results(path: Path) -> list[Result]:
    with path.open("rb") as lines:
        # A line without its newline was cut short by a kill or a full disk.
        return [decode(Result, line) for line in lines if line.endswith(b"\n")]


@dataclass
class TargetRun:
    folder: Path
    environment: dict[str, Any]
    planned: list[str] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    external: list[Result] = field(default_factory=list)
    """The tests of external suites. `provider` is the suite's name."""
    stopped: str = ""
    """Why the process or job ended early, as seen from outside it."""

    @classmethod
    def absent(cls, folder: Path, *problems: str) -> "TargetRun":
        """A target of which nothing is known yet."""
        environment = {
            "format_version": FORMAT_VERSION,
            "target": folder.name,
            "state": "queued",
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "dtypes": list(DTYPES),
            "seed": 0,
            "repeat": 1,
            "settings": None,
            "problems": list(problems),
            "canary": None,
            "required": [],
            "left_out": {},
        }
        return cls(folder, environment)

    @classmethod
    def load(cls, folder: Path) -> "TargetRun":
        try:
            run = cls(folder, json.loads((folder / "environment.json").read_bytes()))
            if run.environment["format_version"] > FORMAT_VERSION:
                raise UsageError(f"{folder} was written by a newer accel-bench; upgrade to read it")
            if (folder / "plan.txt").exists():
                run.planned = (folder / "plan.txt").read_text().split()
            run.results = _read_results(folder / "results.jsonl")
            if (folder / "external.jsonl").exists():
                run.external = _read_results(folder / "external.jsonl")
            if (folder / "stopped.txt").exists():
                run.stopped = (folder / "stopped.txt").read_text("utf-8")
            for result in run.everything:
                result.target = run.target  # A merge may have renamed it.
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{folder} is not a readable run: {error!r}") from error
        return run

    def save(self) -> None:
        write_atomically(
            self.folder / "environment.json", json.dumps(self.environment, indent=2) + "\n"
        )

    def save_plan(self) -> None:
        write_atomically(self.folder / "plan.txt", "".join(f"{i}\n" for i in self.planned))

    def save_results(self) -> None:
        write_atomically(self.folder / "results.jsonl", as_lines(self.results))
        if self.external:
            write_atomically(self.folder / "external.jsonl", as_lines(self.external))

    @property
    def finished(self) -> bool:
        return bool(self.environment["state"] == "finished")

    @property
    def hardware(self) -> str:
        return str(self.environment.get("hardware", {}).get("name", ""))

    @property
    def everything(self) -> list[Result]:
        return self.results + self.external

    def external_suites(self) -> dict[str, list[Result]]:
        suites: dict[str, list[Result]] = {}
        for result in self.external:
            suites.setdefault(result.provider, []).append(result)
        return suites

    def unreported_suites(self) -> list[str]:
        reported = self.external_suites()
        return [name for name in self.environment.get("external", ()) if name not in reported]

    @property
    def known_failures(self) -> KnownFailures:
        entries = [Known(**entry) for entry in self.environment.get("known_failures", ())]
        return KnownFailures(entries, today=self.environment["started"][:10])

    def notes(self) -> list[str]:
        """What needs tending, but does not decide the exit code."""
        partial = self.environment.get("shard") or self.environment.get("listed_cases")
        return self.known_failures.review(self.everything, whole=self.finished and not partial)

    @property
    def target(self) -> str:
        return str(self.environment["target"])

    @property
    def seeds(self) -> range:
        first: int = self.environment["seed"]
        return range(first, first + self.environment["repeat"])

    @property
    def dtypes(self) -> list[str]:
        if self.external and not self.planned:
            return []
        present = {case_id.split("/")[2] for case_id in self.planned} or self.environment["dtypes"]
        return [dtype for dtype in DTYPES if dtype in present]

    def unreported(self) -> list[tuple[str, int]]:
        reported = {(result.id, result.seed) for result in self.results}
        return [(i, seed) for i in self.planned for seed in self.seeds if (i, seed) not in reported]

    def refused_everything(self) -> list[tuple[str, str]]:
        """Each (provider family, op) that refused inputs and ran none."""
        ran, refused = set(), set()
        for result in self.results:
            key = (result.provider.partition(".")[0], result.op)
            if result.ran:
                ran.add(key)
            elif result.kind == "unsupported" and result.mode != "opcheck":
                refused.add(key)
        return sorted(refused - ran)

    def problems(self) -> list[str]:
        """Why this run cannot be trusted, whatever its results say."""
        environment = self.environment
        problems = self.gaps()
        if problems or (self.external and not self.planned):
            return problems
        required = environment["required"]
        if shard := environment.get("shard"):
            # Whether a planned provider ran a case is judged once the shards are merged.
            planned = shard.get("providers", ())
            required = [n for n in required if not any(is_variant(p, n) for p in planned)]
        if len(self.results) != len(self.planned) * len(self.seeds):
            problems.append("there are more results than planned cases")
        if any(result.ran for result in self.results):
            if not (environment["canary"] or {}).get("caught"):
                problems.append(f"the must-fail canary was not caught: {environment['canary']}")
        elif not required:
            problems.append(f"no case ran: {self._usual_reason(self.results)}")
        return problems + [p for name in required for p in self._unmet(name)]

    def gaps(self) -> list[str]:
        """What did not report, and why."""
        problems = [self.stopped] if self.stopped and not self.finished else []
        problems += self.environment["problems"]
        missing, total = len(self.unreported()), len(self.planned) * len(self.seeds)
        if missing or not (self.finished or problems):
            causes = {"interrupted": "was interrupted", "queued": "never started"}
            cause = causes.get(self.environment["state"], "was cut short")
            count = f"{missing} of {total} planned cases never reported" if total else "nothing ran"
            problems.append(f"the run {cause}: {count}")
        return problems + [
            f"the external suite {n} never reported" for n in self.unreported_suites()
        ]

    def _unmet(self, name: str) -> list[str]:
        own = [result for result in self.results if is_variant(result.provider, name)]
        if not any(result.ran for result in own):
            absent = [why for p, why in self.environment["left_out"].items() if is_variant(p, name)]
            reason = (
                self._usual_reason(own) if own else next(iter(absent), "it has no case in this run")
            )
            return [f"the required provider {name} ran no case: {reason}"]
        return [
            f"the required provider {name} refused every case of {op}"
            for _, op in TargetRun(self.folder, self.environment, results=own).refused_everything()
        ]

    @staticmethod
    def _usual_reason(results: list[Result]) -> str:
        reasons = Counter(result.message.partition("\n")[0] for result in results)
        return reasons.most_common(1)[0][0] if reasons else "none was planned"

    def exit_code(self) -> Exit:
        if self.environment["state"] == "refused":
            return Exit.USAGE
        results = self.everything
        if self.problems() or any(result.infrastructure for result in results):
            return Exit.INFRASTRUCTURE
        return Exit.RED if any(result.red for result in results) else Exit.GREEN


def target_folders(folder: Path) -> list[Path]:
    found = [*folder.glob("environment.json"), *folder.glob("*/environment.json")]
    return sorted(path.parent for path in found)


def load_runs(folder: Path) -> list[TargetRun]:
    """The targets of a run folder, or the one target whose own folder this is."""
    found = target_folders(folder)
    if not found:
        raise UsageError(f"{folder} holds no run: it has no <target>/environment.json")
    return [TargetRun.load(path) for path in found]
