"""Starts ranks. Those with an `env` are forked by a process that imported torch under it."""

import os
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import bench
from bench import platforms, registry
from bench.model.cases import Case
from bench.model.results import Kind
from bench.runner.batches import Crew
from bench.runner.deadlines import Allowance
from bench.runner.processes import FORK, Worker
from bench.runner.ranks import Ranks, Site
from bench.runner.verdicts import Verdict

MOST_SERVERS = 3
"""Each holds a copy of torch."""
IMPORT_SECONDS = 600
_SERVER = """
import sys
sys.path.insert(0, sys.argv[1])
import bench
del sys.path[0]
from bench.runner.entry import become_fork_server
become_fork_server()
from bench.runner.launcher import serve
serve(int(sys.argv[2]))
"""


class ForkServer:
    """A new interpreter, which keeps one set of ranks at a time for its lane."""

    def __init__(self, folder: Path, env: dict[str, str]) -> None:
        self._link, theirs = FORK.Pipe()
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        flags += ["-B"] if sys.dont_write_bytecode else []
        package_folder = str(Path(bench.__file__).parent.parent)
        command = [sys.executable, *flags, "-c", _SERVER, package_folder, str(theirs.fileno())]

        def become_server() -> None:
            os.set_inheritable(theirs.fileno(), True)
            os.execve(sys.executable, command, os.environ | env)

        self._worker = Worker(Path(tempfile.mkdtemp(dir=folder), "server.log"), become_server)
        theirs.close()
        self.listening = True
        """Not once it has died, nor while a question is open, as after an interrupt."""

    def ask(self, method: str, *arguments: Any, seconds: float | None = None) -> Verdict:
        """Call a method of the server's `Ranks`."""
        self.listening = False
        try:
            self._link.send((method, arguments))
            if self._link.poll(seconds):
                verdict: Verdict = self._link.recv()
                self.listening = True
                return verdict
            ending = f"took over {seconds} s to import torch"
        except (EOFError, OSError):
            ending = self._worker.ending()
        message = f"with the provider's env, Python {ending}\n{self._worker.output()}"
        return Verdict("error", Kind.START_UP, message.strip(), healthy=False)

    def close(self) -> None:
        self._worker.close()
        self._link.close()


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    link = Connection(descriptor)
    registry.load()
    while True:
        method, arguments = link.recv()
        if method == "start":
            job, name, hardware, folder, draw, crew, first_device = arguments
            platform = platforms.named(name)
            platform.hardware = hardware
            ranks = Ranks(Site(job, platform, folder, draw), crew, first_device)
            link.send(Verdict("passed", message=ranks.name))
        else:
            link.send(getattr(ranks, method)(*arguments))


class ServedRanks:
    """Stands for the `Ranks` of a fork server."""

    def __init__(self, server: ForkServer, site: Site, crew: Crew, first_device: int) -> None:
        self.crew, self._server = crew, server
        where = (site.job, site.platform.name, site.platform.hardware, site.folder, site.draw)
        self._started = server.ask("start", *where, crew, first_device, seconds=IMPORT_SECONDS)
        self.name = self._started.message

    def wait_until_ready(self, case: Case) -> Verdict:
        return self._started if self._started.red else self._server.ask("wait_until_ready", case)

    def run(self, case: Case, seed: int, allowance: Allowance, timing: bool = False) -> Verdict:
        return self._server.ask("run", case, seed, allowance, timing)

    def close(self) -> None:
        if self._server.listening:
            self._server.ask("close")


AnyRanks = Ranks | ServedRanks


class Launcher:
    def __init__(self) -> None:
        self._servers: dict[tuple[tuple[str, str], ...], ForkServer] = {}
        """The one that was used last comes last."""

    def start(self, site: Site, crew: Crew, first_device: int = 0) -> AnyRanks:
        if all(os.environ.get(name) == value for name, value in crew.env):
            return Ranks(site, crew, first_device)
        server = self._servers.pop(crew.env, None)
        if server and not server.listening:
            server.close()
        if not (server and server.listening):
            server = ForkServer(site.folder, dict(crew.env))
        self._servers[crew.env] = server
        if len(self._servers) > MOST_SERVERS:
            self._servers.pop(next(iter(self._servers))).close()
        return ServedRanks(server, site, crew, first_device)

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()
