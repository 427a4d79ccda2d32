"""A target's folder in a run: what is stored there, and what it adds up to."""

import json
import os
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from bench.cases import DTYPES
from bench.errors import Exit, UsageError
from bench.registry import is_variant
from bench.results import Result

FORMAT_VERSION = 1


def new_run_folder(parent: Path) -> Path:
    """A dated folder that no other run has."""
    parent.mkdir(parents=True, exist_ok=True)
    stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H-%M-%SZ")
    for number in range(1, 1 << 20):
        folder = parent / (stamp if number == 1 else f"{stamp}-{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


def write_atomically(path: Path, text: str) -> None:
    """A full disk or a kill leaves the earlier version whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, "utf-8", errors="backslashreplace")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@dataclass
class TargetRun:
    folder: Path
    environment: dict[str, Any]
    planned: list[str] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)

    @classmethod
    def load(cls, folder: Path) -> "TargetRun":
        try:
            run = cls(folder, json.loads((folder / "environment.json").read_bytes()))
            if run.environment["format_version"] > FORMAT_VERSION:
                raise UsageError(f"{folder} was written by a newer accel-bench; upgrade to read it")
            if (folder / "plan.txt").exists():
                run.planned = (folder / "plan.txt").read_text().split()
            with (folder / "results.jsonl").open("rb") as lines:
                # A line without its newline was cut short by a kill or a full disk.
                run.results = [Result(**json.loads(line)) for line in lines if line.endswith(b"\n")]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{folder} is not a readable run: {error!r}") from error
        return run

    def save(self) -> None:
        write_atomically(
            self.folder / "environment.json", json.dumps(self.environment, indent=2) + "\n"
        )

    @property
    def target(self) -> str:
        return str(self.environment["target"])

    @property
    def seeds(self) -> range:
        first: int = self.environment["seed"]
        return range(first, first + self.environment["repeat"])

    @property
    def dtypes(self) -> list[str]:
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
        environment, state = self.environment, self.environment["state"]
        problems = list(environment["problems"])
        missing = len(self.unreported())
        if missing or (state != "finished" and not problems):
            cause = "was interrupted" if state == "interrupted" else "was cut short"
            total = len(self.planned) * len(self.seeds)
            count = f"{missing} of {total} planned cases never reported" if total else "nothing ran"
            problems.append(f"the run {cause}: {count}")
        if problems:
            return problems
        if len(self.results) != len(self.planned) * len(self.seeds):
            problems.append("there are more results than planned cases")
        if any(result.ran for result in self.results):
            if not (environment["canary"] or {}).get("caught"):
                problems.append(f"the must-fail canary was not caught: {environment['canary']}")
        elif not environment["required"]:
            problems.append(f"no case ran: {self._usual_reason(self.results)}")
        return problems + [p for name in environment["required"] for p in self._unmet(name)]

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
        if self.problems() or any(result.infrastructure for result in self.results):
            return Exit.INFRASTRUCTURE
        return Exit.RED if any(result.red for result in self.results) else Exit.GREEN


def load_runs(folder: Path) -> list[TargetRun]:
    """The targets of a run folder, or the one target whose own folder this is."""
    found = sorted([*folder.glob("environment.json"), *folder.glob("*/environment.json")])
    if not found:
        raise UsageError(f"{folder} holds no run: it has no <target>/environment.json")
    return [TargetRun.load(path.parent) for path in found]
