"""`python3 -m bench.runner.external REQUEST.json`: run another suite here, and send its JUnit."""

import base64
import json
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from bench.model.errors import Exit
from bench.model.events import Finished, SuiteEnded, SuiteOutput
from bench.model.results import Kind
from bench.runner.event_stream import EventStream
from bench.system.privacy import redact
from bench.system.process_tree import on_parent_death, run_guarded

SECONDS_BETWEEN_LOOKS = 0.2
MOST_AT_ONCE = 1 << 20


def run(
    command: list[str], folder: Path, log: Path, timeout: float, pass_on: Callable[[], None]
) -> tuple[int, Kind, str]:
    """The exit code, and the kind and cause of anything that kept it from ending by itself."""
    try:
        with log.open("ab") as output:
            process = subprocess.Popen(
                command, cwd=folder, stdout=output, stderr=output, start_new_session=True
            )
    except OSError as error:
        return 0, Kind.START_UP, f"cannot start {command[0]}: {error.strerror}"
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        pass_on()
        with suppress(subprocess.TimeoutExpired):
            return process.wait(SECONDS_BETWEEN_LOOKS), Kind.NONE, ""
    return 0, Kind.HANG, f"did not end within {timeout:g} s"


def main(scratch: Path) -> Exit:
    events, request = EventStream(as_json=True), json.loads(Path(sys.argv[1]).read_bytes())
    with (scratch / "log").open("w+", errors="replace") as output:

        def pass_on() -> None:
            """As it comes, so that a suite which is stopped leaves a log."""
            if text := output.read()[-MOST_AT_ONCE:]:
                events.send(SuiteOutput(redact(text)))

        folder, junit = scratch / "work", scratch / "junit.xml"
        folder.mkdir()
        shutil.unpack_archive(request["files"], folder)
        command = [
            word.replace("{junit}", str(junit)).replace("{python}", sys.executable)
            for word in request["command"]
        ]
        code, trouble, cause = run(command, folder, scratch / "log", request["timeout"], pass_on)
        pass_on()
        xml = base64.b64encode(junit.read_bytes() if junit.is_file() else b"").decode()
    events.send(SuiteEnded(code, xml, trouble, cause))
    events.send(Finished())
    return Exit.GREEN


on_parent_death(signal.SIGTERM)
sys.exit(run_guarded(main))
