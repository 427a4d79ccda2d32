"""HTTP to an engine over a Unix socket, TCP, TLS or ssh, on connections that can be cut at will.

docker-py's own ssh transport logs in for each request, overrides the port of ~/.ssh/config, and
knows no timeout.
"""

import shlex
import socket
import subprocess
import tempfile
import weakref
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import requests
from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPConnection

from bench.model.errors import InfrastructureError

CONNECT_SECONDS = 30
_KEEP_ALIVE_SECONDS = 10
"""A firewall forgets a connection that is idle, as ours is while a kernel compiles."""


class Transport(requests.adapters.HTTPAdapter):
    """For tcp://, with or without TLS. The subclasses only open their connections differently."""

    def __init__(self) -> None:
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._is_cut = False
        self._pool_classes = {
            "http": self._pool_class(HTTPConnectionPool),
            "https": self._pool_class(HTTPSConnectionPool),
        }
        super().__init__()
        self.poolmanager.pool_classes_by_scheme = self._pool_classes

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        manager = super().proxy_manager_for(proxy, **options)
        manager.pool_classes_by_scheme = self._pool_classes
        return manager

    def _pool_class(self, pool: Any) -> Any:
        transport = self

        class Connection(pool.ConnectionCls):  # type: ignore[misc]
            def _new_conn(self) -> socket.socket:
                return transport.dial(self)

            def connect(self) -> None:
                if transport._is_cut:
                    raise ConnectionAbortedError
                super().connect()
                transport._sockets.add(self.sock)

        return type("Engine", (pool,), {"ConnectionCls": Connection})

    def dial(self, connection: HTTPConnection) -> socket.socket:
        made = HTTPConnection._new_conn(connection)
        made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
            made.setsockopt(socket.IPPROTO_TCP, option, _KEEP_ALIVE_SECONDS)
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3)
        return made

    def complaint(self) -> str:
        """What the transport knows about a failure, beyond the exception."""
        return ""

    def cut(self) -> None:
        """Wake whatever waits for the engine, in any thread, and refuse new connections."""
        self._is_cut = True
        for each in list(self._sockets):
            with suppress(OSError):
                socket.socket.shutdown(each, socket.SHUT_RDWR)  # Beneath TLS, if there is any.


class UnixTransport(Transport):
    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path

    def dial(self, connection: HTTPConnection) -> socket.socket:
        with socket.socket(socket.AF_UNIX) as made:
            try:
                made.connect(self._path)
            except OSError as error:
                error.filename = self._path
                raise
            return made.dup()


class SshTransport(Transport):
    """Each connection is an `ssh` that runs `docker system dial-stdio`, as Docker's client does."""

    def __init__(self, address: str) -> None:
        super().__init__()
        parts = urlsplit(address)
        if parts.password is not None:
            raise InfrastructureError("an ssh:// address cannot hold a password; use a key")
        options = {
            "BatchMode": "yes",
            "ConnectTimeout": CONNECT_SECONDS,
            "ServerAliveInterval": _KEEP_ALIVE_SECONDS,
            "ServerAliveCountMax": 3,
            "LogLevel": "ERROR",  # Or a banner would be taken for the cause of a failure.
            # These may be in ~/.ssh/config for the sake of interactive logins.
            "ClearAllForwardings": "yes",
            "ControlMaster": "no",
            "RemoteCommand": "none",
        }
        engine = ["--host", f"unix://{parts.path}"] if parts.path.strip("/") else []
        self._command = [
            *("ssh", "-T", *(f"-o{name}={value}" for name, value in options.items())),
            *("--", f"ssh://{parts.netloc}"),
            shlex.join(["docker", *engine, "system", "dial-stdio"]),
        ]
        self._logins: list[subprocess.Popen[bytes]] = []
        self._errors = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115

    def dial(self, connection: HTTPConnection) -> socket.socket:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            try:
                # In its own session, so that after Ctrl-C we can still remove the container.
                login = subprocess.Popen(
                    self._command,
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=self._errors,
                    start_new_session=True,
                )
            except OSError as error:
                raise InfrastructureError(f"cannot start ssh: {error.strerror}") from error
            self._logins = [login, *(each for each in self._logins if each.poll() is None)]
            return ours.dup()

    def complaint(self) -> str:
        self._errors.seek(0)
        return " ".join(dict.fromkeys(self._errors.read().splitlines()[-3:]))

    def close(self) -> None:
        super().close()
        for login in self._logins:
            login.terminate()
            login.wait()
        self._errors.close()
