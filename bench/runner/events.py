"""The runner's standard output: one event a line, from any of its processes."""

import fcntl
import json
import os
import sys
import tempfile
from typing import Any


class Events:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        # Whatever a library prints goes to standard error instead.
        self._stream = os.fdopen(os.dup(1), "w", errors="backslashreplace")
        os.dup2(2, 1)
        self._lock = tempfile.TemporaryFile()  # noqa: SIM115

    def send(self, event: str, **body: Any) -> None:
        line = json.dumps({"event": event, **body}) if self._as_json else _for_people(event, body)
        if line:
            fcntl.lockf(self._lock, fcntl.LOCK_EX)
            try:
                self._stream.write(line + "\n")
                self._stream.flush()
            finally:
                fcntl.lockf(self._lock, fcntl.LOCK_UN)


def _for_people(event: str, body: dict[str, Any]) -> str:
    if event == "result":
        return f"{body['status']:8} {body['id']} {body['message']}".rstrip()
    if event == "plan":
        return "\n".join(body["cases"]) if "--plan" in sys.argv else f"{len(body['cases'])} cases"
    return f"error: {body['message']}" if event == "problem" else ""
