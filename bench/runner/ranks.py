"""A set of warm ranks, seen from outside: send a case, and wait for every verdict or a deadline."""

import re
import shutil
import signal
import socket
import tempfile
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path

from bench.inputs.payloads import draw_payload
from bench.model.cases import Case
from bench.model.job import Job
from bench.model.phases import Phase
from bench.model.results import Kind
from bench.platforms import Platform, Seat
from bench.runner import memory, rank
from bench.runner.activity import Activity
from bench.runner.batches import Crew
from bench.runner.deadlines import Allowance, Deadlines, Work
from bench.runner.processes import FORK, Worker, close_all
from bench.runner.verdicts import Verdict, merge, with_details

GRACE_SECONDS = {Kind.CRASH: 0.1, Kind.MEMORY: 0.1}
"""How long the other ranks get once the case is lost, if not a second."""
_STACK = re.compile(r"Current thread .*\n((?: +File .*\n?)+)")


@dataclass(frozen=True)
class Site:
    """Where a job runs."""

    job: Job
    platform: Platform
    folder: Path
    draw: rank.Draw = draw_payload
    """Where inputs come from."""


class Ranks:
    def __init__(self, site: Site, crew: Crew, first_device: int = 0) -> None:
        self.crew = crew
        self._folder = Path(tempfile.mkdtemp(dir=site.folder))
        self.name = self._folder.name[-8:]
        self._notice = site.folder / "builds" / self.name
        self._notice.parent.mkdir(exist_ok=True)
        self._memory_kills = memory.kills_so_far()
        self._resident: dict[int, int] = {}
        self._links: list[Connection] = []
        self._workers: list[Worker] = []
        """By rank; the same one throughout where ranks are threads."""
        threads = crew.world_size if site.platform.ranks_are_threads else 1
        listener = socket.create_server(("127.0.0.1", 0)) if crew.tcp_store else None
        for first in range(0, crew.world_size, threads):
            ours, theirs = zip(*(FORK.Pipe() for _ in range(threads)), strict=True)
            self._links += ours
            seat = Seat(first, crew.world_size, self._folder, listener, first_device)
            main = partial(rank.main, site, crew, seat, theirs)
            self._workers += [Worker(self._folder / f"{first}.log", main)] * threads
            for link in theirs:
                link.close()
        if listener:
            listener.close()

    def wait_until_ready(self, case: Case) -> Verdict:
        return self._collect(case, Phase.START_UP, Allowance(8, 8))

    def run(self, case: Case, seed: int, allowance: Allowance, timing: bool = False) -> Verdict:
        for worker in self._workers:
            worker.forget_output()
        for link in self._links:
            with suppress(OSError):  # A rank that died is found below.
                link.send((case, seed, timing))
        return self._collect(case, Phase.CASE, allowance)

    def _collect(self, case: Case, phase: Phase, allowance: Allowance) -> Verdict:
        deadlines = Deadlines(len(self._links), phase, allowance, time.monotonic())
        activity = Activity({worker.pid for worker in self._workers}, self._notice)
        verdicts: dict[int, Verdict] = {}
        while deadlines.phases:
            seconds = min(deadlines.until_hung, deadlines.until_lost, 0.5)
            speaking = self._wait_for(list(deadlines.phases), seconds)
            deadlines.advance(time.monotonic())
            for number in speaking:
                message = self._receive(number) or self._death(number, case, deadlines)
                if isinstance(message, Phase):
                    deadlines.begin(number, message)
                    continue
                verdicts[number], self._resident[number] = message, message.resident_bytes
                if message.status == "error":
                    deadlines.answered(number, GRACE_SECONDS.get(message.kind, 1.0))
                else:
                    deadlines.answered(number)
            if speaking:
                continue
            deadlines.saw(activity.look(interval=min(2, allowance.case / 4)))
            if deadlines.until_lost <= 0:
                break
            if deadlines.until_hung <= 0:
                waited = {number: deadlines.waited(number) for number in deadlines.phases}
                stacks = self._stacks(waited)
                if any("/filelock/" in stack for stack in stacks.values()):
                    deadlines.saw(Work.LOCKED_OUT)
                if deadlines.until_hung <= 0:
                    verdicts |= {
                        n: _hung(stacks[n], deadlines.phases[n], waited[n]) for n in waited
                    }
                    break
        return replace(
            self._with_output(merge(case, verdicts), verdicts), excused=deadlines.excused
        )

    def _wait_for(self, numbers: list[int], seconds: float) -> list[int]:
        """The ranks that have something to say or have died."""
        if ready := wait([self._links[number] for number in numbers], max(seconds, 0)):
            return [number for number in numbers if self._links[number] in ready]
        # A dead rank's pipe stays open if a process that it forked lives on.
        return [number for number in numbers if self._workers[number].has_ended()]

    def _receive(self, number: int) -> Verdict | Phase | None:
        with suppress(EOFError, OSError):
            if self._links[number].poll():
                message: Verdict | Phase = self._links[number].recv()
                if isinstance(message, Verdict) and self._lost_its_compiler(message):
                    words = f"memory ran out, and a compiler was killed: {message.message}"
                    return Verdict("error", Kind.MEMORY, words, message.detail, healthy=False)
                return message
        return None

    def _lost_its_compiler(self, verdict: Verdict) -> bool:
        return (
            verdict.status == "error"
            and bool(re.search(r"Killed|SIGKILL", verdict.message + verdict.detail))
            and memory.kills_so_far() > self._memory_kills
        )

    def _death(self, number: int, case: Case, deadlines: Deadlines) -> Verdict:
        worker, kind = self._workers[number], Kind.CRASH
        ending = worker.ending()
        if worker.exit_code == -signal.SIGKILL and memory.kills_so_far() > self._memory_kills:
            growth = worker.peak_memory - self._resident.get(number, 0)
            in_a_call = deadlines.phases[number] in (Phase.CASE, Phase.FIRST_CALL)
            if in_a_call and memory.is_greedy(case, growth):
                ending += f" when memory ran out, after it took {growth >> 20} MiB in this case"
            else:
                kind = Kind.MEMORY
                ending += ": this machine or container has too little memory for the run"
        return Verdict("error", kind, ending, healthy=False)

    def _with_output(self, whole: Verdict, verdicts: dict[int, Verdict]) -> Verdict:
        if not whole.red:
            return whole
        details = {
            number: (verdicts[number].detail if number in verdicts else "") + worker.output()
            for number, worker in enumerate(self._workers)
        }
        return with_details(whole, details)

    def _stacks(self, numbers: Collection[int]) -> dict[int, str]:
        """Where each rank's calling thread is, innermost frame first."""
        for worker in {self._workers[number] for number in numbers}:
            worker.ask_for_stack()
        time.sleep(0.3)
        dumps = {n: _STACK.findall(self._workers[n].output()) for n in numbers}
        return {number: found[-1] if found else "" for number, found in dumps.items()}

    def close(self) -> None:
        close_all(set(self._workers))
        for link in self._links:
            link.close()
        shutil.rmtree(self._folder, ignore_errors=True)


def _hung(stack: str, phase: Phase, seconds: float) -> Verdict:
    """Tell a rank that hung from one that waits for it in a collective."""
    frame = re.match(r' +File "(.*)", line (\d+) in (\S+)', stack)
    where = f" at {Path(frame[1]).name}:{frame[2]} in {frame[3]}" if frame else ""
    waiting = bool(frame and re.search(r"torch/(distributed|cuda|_ops)", frame[1]))
    state = "timed out waiting" if waiting else "hung, and timed out"
    message = f"{state} after {round(seconds, 1):g} s ({phase} deadline){where}"
    return Verdict("error", Kind.HANG, message, waiting=waiting, healthy=False)
