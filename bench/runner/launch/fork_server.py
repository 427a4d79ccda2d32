"""Ranks for a provider with an `env` or a `preload`, forked by a process that has both."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

import bench
from bench import registry
from bench.runner.launch.fork import ForkedRanks
from bench.runner.launch.preloading import import_for_forks
from bench.runner.launch.protocol import Death, LaunchError, Work
from bench.runner.messages import Command, Reply, Start
from bench.runner.processes import FORK, ChildProcess

ANSWER_SECONDS = 600
"""The first answer comes after the server has imported torch."""
_PROGRAM = """
import sys
sys.path.insert(0, sys.argv[1])
import bench
del sys.path[0]
from bench.runner.entry import become_fork_server
become_fork_server()
from bench.runner.launch.fork_server import serve
serve(int(sys.argv[2]), sys.argv[3])
"""

P = ParamSpec("P")
T = TypeVar("T")


def serve(descriptor: int, scratch: str) -> None:
    os.set_inheritable(descriptor, False)
    link = Connection(descriptor)
    registry.load()
    while True:
        request = link.recv()
        if isinstance(request, Start):
            ranks = ForkedRanks(request, Path(scratch))
            link.send(None)
        elif isinstance(request, list):
            link.send(import_for_forks(request))
        else:
            method, args, kwargs = request
            link.send(method(ranks, *args, **kwargs))


class ForkServer:
    """A new interpreter. It is a `RankSet` too, by passing each call on to its `ForkedRanks`."""

    def __init__(
        self,
        scratch: Path,
        env: dict[str, str],
        wrapper: Sequence[str] = (),
        foreground: bool = False,
    ) -> None:
        """`wrapper` is a program, by its path, with the options under which it runs Python."""
        self._link, theirs = FORK.Pipe()
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        flags += ["-B"] if sys.dont_write_bytecode else []
        arguments = [Path(bench.__file__).parent.parent, theirs.fileno(), scratch]
        command = [*wrapper, sys.executable, *flags, "-c", _PROGRAM, *map(str, arguments)]

        def execute() -> None:
            os.set_inheritable(theirs.fileno(), True)
            os.execve(command[0], command, os.environ | env)

        log = Path(tempfile.mkdtemp(dir=scratch), "server.log")
        self._process = ChildProcess(log, execute, foreground)
        theirs.close()
        self.usable = True
        """False once it has died, and while an answer is outstanding, as after an interrupt."""

    def _exchange(self, request: object) -> object:
        self.usable = False
        try:
            self._link.send(request)
            if self._link.poll(ANSWER_SECONDS):
                answer = self._link.recv()
                self.usable = True
                return answer
            ending = f"did not answer within {ANSWER_SECONDS} s"
        except (EOFError, OSError):
            ending = self._process.ending()
        message = f"with the provider's env, Python {ending}\n{self._process.output()}"
        raise LaunchError(message.strip())

    def _call(
        self, method: Callable[Concatenate[ForkedRanks, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return self._exchange((method, args, kwargs))  # type: ignore[return-value]

    def preload(self, modules: Sequence[str]) -> bool:
        """After a failure, this server is of no further use."""
        with suppress(LaunchError):
            return bool(self._exchange(list(modules)))
        return False

    def start(self, start: Start) -> None:
        self._exchange(start)

    def send(self, command: Command) -> None:
        self._call(ForkedRanks.send, command)

    def receive(self, ranks: Collection[int], seconds: float) -> dict[int, Reply | Death]:
        return self._call(ForkedRanks.receive, ranks, seconds)

    def stacks(self, ranks: Collection[int]) -> dict[int, str]:
        return self._call(ForkedRanks.stacks, ranks)

    def logs(self) -> list[str]:
        return self._call(ForkedRanks.logs)

    def findings(self, all_answered: bool) -> list[str]:
        return []

    def work(self, interval: float) -> Work:
        return self._call(ForkedRanks.work, interval)

    def ran_out_of_memory(self) -> bool:
        return self._call(ForkedRanks.ran_out_of_memory)

    def kill(self) -> None:
        """The ranks of a server that is not usable end when it is closed."""
        if self.usable:
            with suppress(LaunchError):
                self._call(ForkedRanks.kill)

    def close(self) -> None:
        self._process.close()
        self._link.close()
