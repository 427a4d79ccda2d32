"""A target's folder in a run."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bench.host.store import migration
from bench.host.store.decoding import convert, decode
from bench.host.store.folders import target_folders, write_atomically
from bench.host.store.record import FORMAT_VERSION, RunRecord, RunState
from bench.model.cases import DTYPES, Case
from bench.model.errors import UsageError, unknown
from bench.model.places import ModelMap
from bench.model.results import Result

CaseSeed = tuple[str, int]
"""A case id and a seed."""
MOST_DAMAGE_NAMED = 3


class Unreadable(UsageError):
    """A target's folder is damaged beyond use."""


@dataclass(frozen=True)
class DamagedLine:
    file: str
    number: int
    cause: str
    content: bytes

    def __str__(self) -> str:
        return f"{self.file}:{self.number} cannot be read ({self.cause})"


@dataclass
class TargetRun:
    folder: Path
    record: RunRecord
    planned: list[str] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    external: list[Result] = field(default_factory=list)
    """The tests of external suites. `provider` is the suite's name."""
    lost: list[Result] = field(default_factory=list)
    """For each case that earlier nights ran and this one did not, its last result."""
    stopped: str = ""
    """Why the process or job ended early, as seen from outside it."""
    damaged: list[DamagedLine] = field(default_factory=list)
    final_problems: list[str] | None = field(default=None, init=False)
    """Set once nothing changes any more, since each report asks several times."""

    @classmethod
    def absent(cls, folder: Path, *problems: str) -> "TargetRun":
        """A target of which nothing is known yet."""
        return cls(folder, RunRecord(target=folder.name, problems=list(problems)))

    @classmethod
    def load(cls, folder: Path) -> "TargetRun":
        record, version = read_record(folder)
        run = cls(folder, record)
        try:
            run.planned = _read(folder / "plan.txt").decode("utf-8-sig", "replace").split()
            run.stopped = _read(folder / "stopped.txt").decode(errors="replace")
            run.results, run.external, run.lost = map(
                run._read_results, ("results.jsonl", "external.jsonl", "lost.jsonl")
            )
        except OSError as error:
            raise Unreadable(f"{error.filename}: {error.strerror}") from error
        if version == 1:
            migration.upgrade_results(run.everything)
        return run

    def _read_results(self, name: str) -> list[Result]:
        results = []
        lines = _read(self.folder / name).split(b"\n")
        for number, line in enumerate(lines, 1):
            try:
                # A file system that crashes leaves NULs where data was about to be.
                if text := line.strip(b"\0 \t\r"):
                    results.append(decode(Result, text))
                    results[-1].target = self.target  # A merge may have renamed it.
                elif b"\0" in line:
                    raise ValueError("it holds only NUL bytes")
            except ValueError as error:
                # A kill or a full disk cuts short the last line of the file that grows.
                if number < len(lines) or name != "results.jsonl":
                    self.damaged.append(DamagedLine(name, number, str(error), line))
        return results

    def save(self) -> None:
        text = json.dumps(asdict(self.record), indent=2)
        write_atomically(self.folder / "environment.json", text + "\n")

    def save_plan(self) -> None:
        write_atomically(self.folder / "plan.txt", "".join(f"{i}\n" for i in self.planned))

    def save_cases(self, cases: Mapping[str, Mapping[str, Any]]) -> None:
        write_atomically(self.folder / "plan.jsonl", _case_lines(cases))

    def extend_plan(self, cases: Mapping[str, Mapping[str, Any]]) -> None:
        self.planned += cases
        with (self.folder / "plan.jsonl").open("a") as file:
            file.write(_case_lines(cases))
        with (self.folder / "plan.txt").open("a") as file:
            file.writelines(f"{case_id}\n" for case_id in cases)

    def stored_cases(self) -> dict[str, dict[str, Any]]:
        """The planned cases, whole. Where one is missing or damaged, its id will do."""
        return read_cases(self.folder / "plan.jsonl")

    def save_model_map(self, model_map: ModelMap) -> None:
        write_atomically(self.folder / "models.json", json.dumps(model_map, default=vars) + "\n")

    def model_map(self) -> ModelMap | None:
        """None if the run did not plan the models' calls, or the file is damaged."""
        with suppress(OSError, ValueError):
            return decode(ModelMap, (self.folder / "models.json").read_bytes())
        return None

    def save_results(self) -> None:
        if self.damaged:
            with (self.folder / "damaged.txt").open("ab") as file:
                file.writelines(line.content + b"\n" for line in self.damaged)
            self.record.doubts += self.untraceable_damage()
            self.damaged = []
            self.save()
        write_atomically(self.folder / "results.jsonl", as_lines(self.results))
        self._save_unless_empty("external.jsonl", self.external)

    def save_lost(self) -> None:
        self._save_unless_empty("lost.jsonl", self.lost)

    def _save_unless_empty(self, name: str, results: list[Result]) -> None:
        if results:
            write_atomically(self.folder / name, as_lines(results))
        else:
            (self.folder / name).unlink(missing_ok=True)

    def untraceable_damage(self) -> list[str]:
        """Only for results.jsonl is there a plan that says what a damaged line held."""
        return [str(line) for line in self.damaged if line.file != "results.jsonl"]

    @property
    def target(self) -> str:
        return self.record.target

    @property
    def finished(self) -> bool:
        return self.record.state == RunState.FINISHED

    @property
    def hardware(self) -> str:
        return self.record.hardware.name if self.record.hardware else ""

    @property
    def everything(self) -> list[Result]:
        return self.results + self.external

    @property
    def seeds(self) -> range:
        return range(self.record.seed, self.record.seed + self.record.repeat)

    @property
    def dtypes(self) -> list[str]:
        if self.external and not self.planned:
            return []
        planned = {part for case_id in self.planned for part in case_id.split("/")[2:3]}
        return [dtype for dtype in DTYPES if dtype in (planned or self.record.dtypes)]

    def external_suites(self) -> dict[str, list[Result]]:
        suites: dict[str, list[Result]] = {}
        for result in self.external:
            suites.setdefault(result.provider, []).append(result)
        return suites

    def unreported_suites(self) -> list[str]:
        reported = self.external_suites()
        return [name for name in self.record.external if name not in reported]

    def unreported(self) -> list[CaseSeed]:
        reported = {(result.id, result.seed) for result in self.results}
        return [(i, seed) for i in self.planned for seed in self.seeds if (i, seed) not in reported]

    def unsettled(self) -> tuple[list[CaseSeed], list[str]]:
        """The cases and the external suites with no result, or only an infrastructure error."""
        cases = [(result.id, result.seed) for result in self.results if result.infrastructure]
        suites = [result.provider for result in self.external if result.infrastructure]
        return self.unreported() + cases, self.unreported_suites() + suites

    def gaps(self) -> list[str]:
        """What did not report or cannot be trusted, and why."""
        record = self.record
        found = [self.stopped] if self.stopped and not self.finished else []
        found += record.problems
        missing, total = len(self.unreported()), len(self.planned) * len(self.seeds)
        if record.state == RunState.STOPPED:
            rest = f": {missing} of {total} planned cases were not run" if missing else ""
            found.append(f"--exitfirst stopped the run at its first red result{rest}")
        elif missing or not (self.finished or found):
            causes = {RunState.INTERRUPTED: "was interrupted", RunState.QUEUED: "never started"}
            count = f"{missing} of {total} planned cases never reported" if total else "nothing ran"
            found.append(f"the run {causes.get(record.state, 'was cut short')}: {count}")
        for name in self.unreported_suites():
            log = self.folder / "external" / f"{name}.log"
            where = f"; its output so far is in {log}" if log.exists() else ""
            found.append(f"the external suite {name} never reported{where}")
        damage = list(map(str, self.damaged)) if missing else self.untraceable_damage()
        return [*damage[:MOST_DAMAGE_NAMED], *found, *record.doubts]


def as_lines(results: Iterable[Result]) -> str:
    return "".join(json.dumps(result.to_json()) + "\n" for result in results)


def _case_lines(cases: Mapping[str, Mapping[str, Any]]) -> str:
    return "".join(json.dumps({"id": case_id, **case}) + "\n" for case_id, case in cases.items())


def read_cases(path: Path) -> dict[str, dict[str, Any]]:
    cases = {}
    for line in _read(path).splitlines():
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            case = Case.from_json(json.loads(line))
            cases[case.id] = case.to_json()
    return cases


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def read_record(folder: Path) -> tuple[RunRecord, int]:
    """The record in today's format, and the format in which it was stored."""
    path = folder / "environment.json"
    try:
        stored = decode(dict, path.read_bytes())
        version = stored["format_version"]
        if version > FORMAT_VERSION:
            raise UsageError(f"{folder} was written by a newer accel-bench; upgrade to read it")
        if version == 1:
            stored = migration.upgraded_record(stored, folder)
        return convert(RunRecord, stored), version
    except KeyError as error:
        raise Unreadable(f"{path} cannot be read ({error} is missing)") from error
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise Unreadable(f"{path} cannot be read ({error})") from error


def load_or_absent(folder: Path) -> TargetRun:
    """One damaged target must not hide the others."""
    try:
        return TargetRun.load(folder)
    except Unreadable as error:
        return TargetRun.absent(folder, str(error))


def load_runs(folder: Path) -> list[TargetRun]:
    """The targets of a run folder, or the one target whose own folder this is."""
    found = target_folders(folder)
    if not found:
        raise UsageError(f"{folder} holds no run: it has no <target>/environment.json")
    return list(map(load_or_absent if len(found) > 1 else TargetRun.load, found))


def runs_named(runs: Sequence[TargetRun], names: Sequence[str]) -> list[TargetRun]:
    """All of them if no name is given."""
    present = [run.target for run in runs]
    for name in names:
        if name not in present:
            raise UsageError(f"in {runs[0].folder.parent}: {unknown('target', name, present)}")
    return [run for run in runs if run.target in (names or present)]
