"""The launcher for ranks on this machine."""

import os
from pathlib import Path

from bench.runner.launch.fork import ForkedRanks
from bench.runner.launch.fork_server import ForkServer
from bench.runner.launch.protocol import RankSet
from bench.runner.messages import Start

MOST_SERVERS = 3
"""Each holds a copy of torch."""


class LocalLauncher:
    """Forks ranks from this process if it has their `env`, and otherwise from a fork server."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._servers: dict[tuple[tuple[str, str], ...], ForkServer] = {}
        """By `env`. The one that was used last comes last."""

    def start(self, start: Start) -> RankSet:
        env = start.config.env
        if all(os.environ.get(name) == value for name, value in env):
            return ForkedRanks(start, self._scratch)
        server = self._servers.pop(env, None)
        if server and not server.usable:
            server.close()
        if not (server and server.usable):
            server = ForkServer(self._scratch, dict(env))
        self._servers[env] = server
        if len(self._servers) > MOST_SERVERS:
            self._servers.pop(next(iter(self._servers))).close()
        server.start(start)
        return server

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()
