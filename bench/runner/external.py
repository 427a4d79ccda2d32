"""`python3 -m bench.runner.external ORDER`: run another suite here, and send back its JUnit."""

import base64
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from bench.model.events import (
    Finished,
    SuiteEnded,
    SuiteOutput,
)
from bench.model.results import Kind
from bench.runner.events import Events
from bench.runner.processes import on_parent_death
from bench.signals import interrupt_once

MOST_OUTPUT = 1 << 20


def run(command: list[str], folder: Path, log: Path, timeout: float) -> tuple[int, Kind, str]:
    """The exit code, and the kind and cause of anything that kept it from ending by itself."""
    try:
        with log.open("wb") as output:
            process = subprocess.Popen(
                command, cwd=folder, stdout=output, stderr=output, start_new_session=True
            )
    except OSError as error:
        return 0, Kind.START_UP, f"cannot start {command[0]}: {error.strerror}"
    try:
        return process.wait(timeout), Kind.NONE, ""
    except subprocess.TimeoutExpired:
        return 0, Kind.HANG, f"did not end within {timeout:g} s"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def main() -> None:
    interrupt_once()
    on_parent_death(signal.SIGTERM)
    events = Events(as_json=True)
    files, timeout, command = json.loads(sys.argv[1])
    with tempfile.TemporaryDirectory(prefix="accel-bench-", ignore_cleanup_errors=True) as scratch:
        folder, junit, log = (Path(scratch, name) for name in ("work", "junit.xml", "log"))
        folder.mkdir()
        shutil.unpack_archive(files, folder)
        command = [
            word.replace("{junit}", str(junit)).replace("{python}", sys.executable)
            for word in command
        ]
        code, trouble, cause = run(command, folder, log, timeout)
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - MOST_OUTPUT))
            output = file.read().decode(errors="replace")
        xml = base64.b64encode(junit.read_bytes() if junit.is_file() else b"").decode()
    events.send(SuiteOutput(output))
    events.send(SuiteEnded(code, xml, trouble, cause))
    events.send(Finished())


main()
