"""The launcher for ranks on this machine."""

import os
from pathlib import Path

from bench.platforms.checker import Checker
from bench.runner.launch.checked import CheckedServer
from bench.runner.launch.fork import ForkedRanks
from bench.runner.launch.fork_server import ForkServer
from bench.runner.launch.protocol import RankSet
from bench.runner.messages import Start

MOST_SERVERS = 3
"""Each holds a copy of torch."""


class LocalLauncher:
    """Forks ranks from this process if it has all they need, and otherwise from a fork server."""

    def __init__(self, scratch: Path, checker: Checker | None = None) -> None:
        """With a `checker`, all ranks come from servers that run under it."""
        self._scratch, self._checker = scratch, checker
        self._servers: dict[object, ForkServer] = {}
        """By `env` and `preload`. The one that was used last comes last."""

    def start(self, start: Start) -> RankSet:
        needs = env, preload = start.config.env, start.config.preload
        has_env = all(os.environ.get(name) == value for name, value in env)
        if has_env and not (preload or self._checker):
            return ForkedRanks(start, self._scratch)
        server = self._servers.pop(needs, None)
        if server and not server.usable:
            server.close()
        if not (server and server.usable):
            # Listed at once, so that `close` ends it if the import is interrupted.
            server = self._servers[needs] = self._new_server(start)
            if preload and not server.preload(preload):
                server.close()  # The ranks import the modules themselves, and report any error.
                server = self._new_server(start)
        self._servers[needs] = server
        if len(self._servers) > MOST_SERVERS:
            self._servers.pop(next(iter(self._servers))).close()
        server.start(start)
        return server

    def _new_server(self, start: Start) -> ForkServer:
        env, foreground = dict(start.config.env), bool(start.debugging)
        if self._checker:
            return CheckedServer(self._scratch, env, self._checker, foreground)
        return ForkServer(self._scratch, env, foreground=foreground)

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()
