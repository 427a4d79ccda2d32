"""Records a failure, and tries ways to write it as a script until one shows it."""

import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

from bench.inputs.sequences import steps
from bench.model.cases import Case
from bench.model.events import Minimal
from bench.model.investigation import plugin_folders
from bench.model.results import Kind, Result
from bench.repro import tensors
from bench.repro.attempts import Attempts
from bench.repro.matching import signature
from bench.repro.minimal import journal, plugins
from bench.repro.minimal.journal import Check, Entry, Exhibit, NoScript, Obstacle, Start, of_type
from bench.repro.minimal.proof import Ending, run_script
from bench.repro.minimal.recording import MODES, MOST_CALLS, RecordingTrial
from bench.repro.minimal.script import Reach, Script
from bench.repro.minimal.statements import WITHOUT_A_RESULT, chosen_checks, only_hands_on, program
from bench.repro.shrink import elements
from bench.runner.supervisor.batches import SeededCase
from bench.system.plugin_files import plugin_files

_BEYOND_A_SCRIPT = {
    Kind.HANG: "a short script cannot tell a hang from a slow first call",
    Kind.ILLEGAL_ACCESS: "the fault shows only when an argument lies against unmapped pages",
    Kind.LEAK: "the fault shows only in the memory that many calls hold",
    Kind.WRONG_STREAM: "the fault shows only while a stream is held up",
    Kind.SANITIZER: "the fault shows only under the memory checker",
    Kind.FALLBACK: "the fault is in which kernel runs, and not in its result",
}
_OF_AN_ALLOCATION = (Kind.WRONG_SHAPE, Kind.WRONG_DTYPE, Kind.WRONG_STRIDES)
"""A plug-in that allocates the output may be the cause of these."""


MOST_ELEMENTS = 1 << 27
"""Of one rank's arguments."""


@dataclass(frozen=True)
class Report:
    minimal: Minimal
    files: Mapping[str, bytes]
    exhibit: Exhibit


def record_and_write(
    session: Attempts,
    runs: Sequence[SeededCase],
    failure: Result,
    reason: str,
    plugin_paths: Sequence[str],
    scratch: Path,
) -> Report:
    """Run the case once more, for a reader. A `reason` rules a script out.

    If no script can show the leading violation, one that shows another of the case will do.
    """
    if session.inspector.call(elements, runs[-1][0]) > MOST_ELEMENTS:
        return Report(Minimal("its inputs are too large to be stored"), {}, Exhibit(""))
    attempt = partial(_attempt, session, runs, failure, plugin_paths, scratch)
    first = attempt(failure.kind, _BEYOND_A_SCRIPT.get(failure.kind, reason))
    if reason or not first.minimal.obstacle:
        return first
    passed_over = {failure.kind, *_BEYOND_A_SCRIPT, *WITHOUT_A_RESULT}
    others = (attempt(kind, "") for kind in failure.kinds if kind not in passed_over)
    return next((each for each in others if not each.minimal.obstacle), first)


def _attempt(
    session: Attempts,
    runs: Sequence[SeededCase],
    failure: Result,
    plugin_paths: Sequence[str],
    scratch: Path,
    kind: Kind,
    reason: str,
) -> Report:
    """For a script that shows the violation of this `kind`."""
    folder, case = Path(tempfile.mkdtemp(dir=scratch)), runs[-1][0]
    hang_seconds = 1.0 if failure.kind == Kind.HANG else 0  # Only its inputs are of use.
    result = session.run(runs, True, hang_seconds, partial(RecordingTrial, folder, kind))
    session.pool.stop()
    paths = (folder / f"{rank}.journal" for rank in range(case.world_size))
    journals = [list(journal.read(path)) for path in paths if path.exists()]
    exhibit, files = _exhibit(journals)
    same = signature(result.kind, result.message) == signature(failure.kind, failure.message)
    if not (same if kind == failure.kind else kind in result.kinds):
        ending = result.message.partition("\n")[0][:200] or result.status
        reason = reason or f"the case ended otherwise while its calls were recorded ({ending})"
    if reason:
        return Report(Minimal(reason), files, exhibit)
    try:
        maker = _Maker(session, case, replace(result, kind=kind), journals, plugin_paths)
        minimal, script = maker.make(scratch)
    except NoScript as error:
        return Report(Minimal(str(error)), files, exhibit)
    except Exception as error:  # The rest of the bundle is worth having.
        return Report(Minimal(f"writing it failed ({error!r})"), files, exhibit)
    return Report(minimal, {**files, **script}, exhibit)


def _exhibit(journals: Sequence[Sequence[Entry]]) -> tuple[Exhibit, dict[str, bytes]]:
    """Every rank's inputs, the first wrong rank's comparison, and the file of all outputs."""
    last = [exhibit for entries in journals for exhibit in of_type(Exhibit, entries)[-1:]]
    titles = [f"rank {rank}\n" if len(last) > 1 else "" for rank in range(len(last))]
    titled = list(zip(titles, last, strict=True))
    inputs = "\n\n".join(title + each.inputs for title, each in titled)
    comparison = next((title + each.comparison for title, each in titled if each.comparison), "")
    outputs = {
        f"rank{rank}/{name}": tensor
        for rank, each in enumerate(last)
        for name, tensor in each.outputs.items()
        if tensors.can_hold(tensor)
    }
    files = {"actual.safetensors": tensors.dump(outputs)} if outputs else {}
    return Exhibit(inputs, comparison), files


def obstacle(runs: Sequence[SeededCase], rate: tuple[int, int], nodes: int) -> str:
    """What is known to rule a script out before anything is recorded."""
    case = runs[-1][0]
    reasons = {
        "the failure needs earlier cases on the same ranks": len(runs) > 1,
        f"the failure needs the mode {case.mode}": case.mode not in MODES,
        f"the failure needs more than {MOST_CALLS} calls": len(steps(case)) > MOST_CALLS,
        "the failure shows only in some tries": rate[0] < rate[1],
        "the ranks must be divided into nodes": nodes > 1 and case.world_size > 1,
    }
    return next((reason for reason, holds in reasons.items() if holds), "")


def _source_of(module: str) -> bytes:
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file).read_bytes() if file else b""


class _Maker:
    def __init__(
        self,
        session: Attempts,
        case: Case,
        failure: Result,
        journals: Sequence[Sequence[Entry]],
        plugin_paths: Sequence[str],
    ) -> None:
        self._session, self._case, self._failure, self._journals = session, case, failure, journals
        self._starts = [each for entries in self._journals for each in of_type(Start, entries)]
        self._files: dict[str, bytes] = {}
        """The user's, by their names in the bundle."""
        self._folders: list[str] = []
        self._plugins: list[str] = []
        self._own_modules: list[str] = []
        for folder, path in zip(plugin_folders(len(plugin_paths)), plugin_paths, strict=True):
            files = plugin_files(Path(path))
            first = next(iter(files))
            self._files |= {f"{folder}/{name}": file.read_bytes() for name, file in files.items()}
            self._folders += [folder, str(PurePosixPath(folder, first).parent)]
            self._plugins.append(plugins.module_of(first))
            self._own_modules += [
                part for name in files for part in plugins.module_of(name).split(".")
            ]

    def make(self, scratch: Path) -> tuple[Minimal, Mapping[str, bytes]]:
        """Raises NoScript."""
        for entries in self._journals:
            if final := [each for each in of_type(Obstacle, entries) if each.is_final]:
                raise NoScript(final[0].reason)
        if len(self._starts) < self._case.world_size or not self._starts[0].opening:
            raise NoScript("a short script cannot open this platform's devices")
        kind, reason = self._failure.kind, NoScript()
        checks = [] if kind in WITHOUT_A_RESULT else chosen_checks(self._journals, kind)
        for role in ("beneath",) if self._starts[0].built_in else ("beneath", "provider"):
            try:
                script = self._script(role, checks)
                files, output = self._proven(script, checks, scratch)
            except NoScript as error:
                reason = error
            else:
                return Minimal(calls_plugin=role == "provider", output=output), files
        raise reason

    def _script(self, role: str, checks: Sequence[Check]) -> Script:
        case, kind, start = self._case, self._failure.kind, self._starts[0]
        programs = [
            program(entries, role, checks[rank] if checks else None)
            for rank, entries in enumerate(self._journals)
        ]
        if role == "provider":
            sources = self._files or {"": self._session.inspector.call(_source_of, start.module)}
            modules = self._plugins or [start.module]
            reach = plugins.to_its_function(case, start, modules, self._folders, sources)
            return Script(case, kind, self._starts, programs, reach)
        if case.mode != "eager":
            raise NoScript(f"the failure needs a built-in adapter in the mode {case.mode}")
        handed_on = map(
            partial(only_hands_on, own_modules=self._own_modules), self._journals, programs
        )
        if not start.built_in and (kind in _OF_AN_ALLOCATION or not all(handed_on)):
            raise NoScript("the plug-in does more than hand its arguments on")
        used = {m.partition(".")[0] for each in programs[0].statements for m in each.modules}
        path = plugins.on_the_path(self._folders) if used & set(self._own_modules) else []
        modules = [each for each in start.modules if each.partition(".")[0] != "bench"]
        return Script(case, kind, self._starts, programs, Reach(path, modules))

    def _proven(
        self, script: Script, checks: Sequence[Check], scratch: Path
    ) -> tuple[Mapping[str, bytes], str]:
        """It must fail as the recorded call did, or else it may fail with any kernel."""
        found = [sentence for check in checks for sentence in check.found]
        endings: list[Ending] = []
        for files in self._versions(script):
            ending = run_script(Path(tempfile.mkdtemp(dir=scratch)), {**self._files, **files})
            printed = ending.findings(found)
            if ending.repeats(found) if checks else ending.ends_like(self._failure):
                return files, "\n".join(printed)
            # The script's own memory was the same both times, so the library read unset memory.
            if printed and endings and printed != endings[0].findings(found):
                return files, "\n".join(printed)
            endings.append(ending)
        raise NoScript(f"the script that was tried did not fail alike: it {endings[0].summary()}")

    def _versions(self, script: Script) -> Iterator[Mapping[str, bytes]]:
        yield script.files()
        if self._failure.kind == Kind.WRONG_VALUE:
            yield replace(script, dirty=True).files()
