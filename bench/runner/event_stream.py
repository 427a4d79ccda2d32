"""The runner's standard output: one event a line, from any of its processes."""

import fcntl
import os
import sys
import tempfile

from bench.model.events import Event, Fatal, Planned, encode
from bench.model.results import Result
from bench.system.privacy import Redactor, secrets_in


class EventStream:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        # Whatever a library prints goes to standard error instead.
        self._stream = os.fdopen(os.dup(1), "w", errors="backslashreplace")
        os.dup2(2, 1)
        self._lock = tempfile.TemporaryFile()  # noqa: SIM115
        # An image may hold secrets of its own, of which the host knows nothing.
        self._redact = Redactor(secrets_in(os.environ))

    def send(self, event: Event) -> None:
        if isinstance(event, Result):
            event.rewrite_text(self._redact)
        elif isinstance(event, Fatal):
            event = Fatal(self._redact(event.message), event.exit)
        if line := encode(event) if self._as_json else _for_people(event):
            fcntl.lockf(self._lock, fcntl.LOCK_EX)
            try:
                self._stream.write(line + "\n")
                self._stream.flush()
            finally:
                fcntl.lockf(self._lock, fcntl.LOCK_UN)


def _for_people(event: Event) -> str:
    match event:
        case Result():
            return f"{event.status:8} {event.id} {event.message}".rstrip()
        case Planned():
            return "\n".join(event.cases) if "--plan" in sys.argv else f"{len(event.cases)} cases"
        case Fatal():
            return f"error: {event.message}"
    return ""
