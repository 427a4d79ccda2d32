"""A set of warm ranks, seen from outside: send a case, and wait for every verdict or a deadline."""

import math
import re
import shutil
import socket
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import NamedTuple

from bench.model.cases import Case
from bench.model.job import Job
from bench.model.results import Kind
from bench.platforms import Platform, Seat
from bench.probes.payloads import draw_payload
from bench.runner import rank
from bench.runner.batches import Crew
from bench.runner.processes import FORK, Worker, compiler_is_running
from bench.runner.verdicts import Verdict

PHASE_SECONDS = {
    "start-up": 300.0,
    "first call": 45.0,
    "compilation": 300.0,
    "large input": 180.0,
    "judging": 600.0,
}
COMPILER_SECONDS = 1800.0
"""Those deadlines stretch this far while a rank is waiting for a compiler that it started."""
GRACE_SECONDS = {Kind.CRASH: 0.1, Kind.EXCEPTION: 1.0}
"""How long the other ranks get once the case is lost."""


class Clock(NamedTuple):
    phase: str
    since: float
    seconds: float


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
        self._links: list[Connection] = []
        self._workers: list[Worker] = []
        """By rank; the same one throughout where ranks are threads."""
        threads = crew.world_size if site.platform.ranks_are_threads else 1
        listener = socket.create_server(("127.0.0.1", 0)) if crew.tcp_store else None
        for first in range(0, crew.world_size, threads):
            ours, theirs = zip(*(FORK.Pipe() for _ in range(threads)), strict=True)
            self._links += ours
            seat = Seat(first, crew.world_size, self._folder, listener, first_device)
            main = partial(rank.main, site, dict(crew.env), seat, theirs)
            self._workers += [Worker(self._folder / f"{first}.log", main)] * threads
            for link in theirs:
                link.close()
        if listener:
            listener.close()

    def wait_until_ready(self) -> dict[int, Verdict]:
        return self._collect("start-up", PHASE_SECONDS["start-up"], {}, restarts_clock=False)

    def run(
        self,
        case: Case,
        seed: int,
        seconds: float,
        patient: bool,
        restarts_clock: bool,
        timing: bool = False,
    ) -> dict[int, Verdict]:
        """`patient` grants a first call its own deadline; `restarts_clock`, a long burst."""
        for worker in self._workers:
            worker.forget_output()
        for link in self._links:
            with suppress(OSError):  # A rank that died is found below.
                link.send((case, seed, timing))
        return self._collect(
            "case", seconds, {} if patient else {"first call": 0.0}, restarts_clock
        )

    def _collect(
        self, phase: str, seconds: float, allowances: dict[str, float], restarts_clock: bool
    ) -> dict[int, Verdict]:
        began = time.monotonic()
        clocks = dict.fromkeys(range(len(self._links)), Clock(phase, began, seconds))
        verdicts: dict[int, Verdict] = {}
        give_up = math.inf
        while clocks:
            deadline = max(clock.since + clock.seconds for clock in clocks.values())
            speaking = self._wait_for(list(clocks), min(deadline, give_up))
            now = time.monotonic()
            for number in speaking:
                message = self._receive(number)
                if isinstance(message, Verdict):
                    verdicts[number] = message
                    del clocks[number]
                    if message.status == "error":
                        give_up = min(give_up, now + GRACE_SECONDS.get(message.kind, 1.0))
                elif message != "next calls" or restarts_clock:
                    allowed = max(seconds, (PHASE_SECONDS | allowances).get(message, 0))
                    clocks[number] = Clock(
                        "case" if message == "next calls" else message, now, allowed
                    )
            if speaking or now < min(deadline, give_up):
                continue
            if now >= give_up:
                break
            may_build = now - began < COMPILER_SECONDS and any(
                c.phase != "case" for c in clocks.values()
            )
            if not (may_build and compiler_is_running(self._workers)):
                return self._with_output(verdicts) | self._hung(clocks)
            clocks = {
                n: clock._replace(seconds=now - clock.since + 15) for n, clock in clocks.items()
            }
        return self._with_output(verdicts)

    def _wait_for(self, numbers: list[int], deadline: float) -> list[int]:
        """The ranks that have something to say or have died; none after half a second."""
        timeout = min(max(deadline - time.monotonic(), 0), 0.5)
        if ready := wait([self._links[number] for number in numbers], timeout):
            return [number for number in numbers if self._links[number] in ready]
        # A dead rank's pipe stays open if a process that it forked lives on.
        return [number for number in numbers if not self._workers[number].process.is_alive()]

    def _receive(self, number: int) -> Verdict | str:
        with suppress(EOFError, OSError):
            if self._links[number].poll():
                message: Verdict | str = self._links[number].recv()
                return message
        return Verdict("error", Kind.CRASH, self._workers[number].ending(), healthy=False)

    def _with_output(self, verdicts: dict[int, Verdict]) -> dict[int, Verdict]:
        for number, verdict in verdicts.items():
            if verdict.status in ("failed", "error"):
                verdict.detail += self._workers[number].output()
        return verdicts

    def _hung(self, stuck: dict[int, Clock]) -> dict[int, Verdict]:
        """Tell the ranks that hung from those that wait for them in a collective."""
        for worker in {self._workers[number] for number in stuck}:
            worker.ask_for_stack()
        time.sleep(0.3)
        verdicts = {}
        for number, (phase, _, seconds) in stuck.items():
            output = self._workers[number].output()
            frame = re.search(r'Current thread .*\n +File "(.*)", line (\d+) in (\S+)', output)
            where = f" at {Path(frame[1]).name}:{frame[2]} in {frame[3]}" if frame else ""
            waiting = bool(frame and re.search(r"torch/(distributed|cuda|_ops)", frame[1]))
            state = "timed out waiting" if waiting else "hung, and timed out"
            message = f"{state} after {seconds:.3g} s ({phase} deadline){where}"
            verdicts[number] = Verdict(
                "error", Kind.HANG, message, output, waiting=waiting, healthy=False
            )
        return verdicts

    def close(self) -> None:
        for worker in set(self._workers):
            worker.kill()
        for worker in set(self._workers):
            worker.close()
        for link in self._links:
            link.close()
        shutil.rmtree(self._folder, ignore_errors=True)
