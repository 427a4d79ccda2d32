"""Runs a lab's own suite where the cases run, and judges how it ended."""

import base64
import json
import re
import tarfile
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from bench.host.backends.event_stream import events
from bench.host.backends.protocol import Interpreter
from bench.host.config.request import Request
from bench.host.external.dialects import SuiteReport, external_result, read_report
from bench.host.store.folders import write_atomically
from bench.model.events import SuiteEnded, SuiteOutput
from bench.model.results import Kind, Result

MOST_OUTPUT = 1 << 20
SECONDS_BETWEEN_SAVES = 2
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PYTEST_STOPPED = re.compile(r"^!+ (.+?) !+$", re.MULTILINE)
_STOPS_AT_A_FAILURE = re.compile(
    r"--(exitfirst|fail-?fast|gtest_fail_fast|gtest_break_on_failure|stop-on-failure|bail)\b"
    r"|(?<=pytest)[^;&|]*? -[qvs]*x[qvs]*\b"
)
_NOT_INSTALLED = re.compile(r"\S+: No module named \S+")


def run_suite(
    python: Interpreter, request: Request, name: str, scratch: Path, out: Path
) -> list[Result]:
    assert request.target
    suite, log = request.target.external[name], out / "external" / f"{name}.log"
    with tarfile.open(scratch / f"{name}.tar", "w", dereference=True) as tar:
        for path in suite.files:
            tar.add(path, path.name)
    order = {"files": python.copy_in(scratch / f"{name}.tar"), "timeout": suite.timeout}
    order_file = scratch / f"{name}.json"  # Not an argument, since a command may hold a secret.
    order_file.write_text(json.dumps(order | {"command": suite.command}))
    log.parent.mkdir(exist_ok=True)
    output, next_save, ending = "", 0.0, None
    try:
        with closing(
            events(python, ["-m", "bench.runner.external", python.copy_in(order_file)])
        ) as said:
            for event in said:
                if isinstance(event, SuiteEnded):
                    ending = event
                elif isinstance(event, SuiteOutput):
                    output = (output + event.text)[-MOST_OUTPUT:]
                    if time.monotonic() > next_save:
                        write_atomically(log, request.redact(output))
                        next_save = time.monotonic() + SECONDS_BETWEEN_SAVES
    finally:
        output = request.redact(output)
        write_atomically(log, output)
    assert ending
    report = read_report(name, base64.b64decode(ending.xml), request.redact)
    if trouble := _trouble(ending, report, _COLOUR.sub("", output[-4000:]), suite.command):
        kind, what = trouble
        message = f"the suite {name} {what}; its output is in {log}\n{output[-4000:]}".strip()
        return [*report.tests, external_result(name, "suite", "error", kind, message)]
    return report.tests


def _trouble(
    ending: SuiteEnded, report: SuiteReport, output: str, command: Sequence[str]
) -> tuple[Kind, str] | None:
    """What went wrong with the suite as a whole, and which none of its tests accounts for."""
    code, red = ending.code, any(test.red for test in report.tests)
    last_lines = output.strip().splitlines()[-4:] or [""]
    if ending.trouble:
        return ending.trouble, ending.cause
    if code < 0:
        return Kind.CRASH, f"was killed by signal {-code}"
    if report.unreadable and (code == 127 or _NOT_INSTALLED.fullmatch(last_lines[-1])):
        return Kind.START_UP, f"could not start ({last_lines[-1]})"
    if code > 128 or (code and not (report.unreadable or report.suite_error or red)):
        return Kind.CRASH, f"exited with {code}"
    if report.unreadable:
        return Kind.NO_REPORT, f"exited with {code} and {report.unreadable}"
    if report.suite_error:
        return Kind.STOPPED_EARLY, f"failed outside its tests ({report.suite_error})"
    if banner := _PYTEST_STOPPED.search("\n".join(last_lines)):
        return Kind.STOPPED_EARLY, f"stopped before all its tests had run ({banner[1]})"
    if report.by_pytest and code > 1:
        return Kind.STOPPED_EARLY, f"stopped before all its tests had run (exit code {code})"
    if red and (option := _STOPS_AT_A_FAILURE.search(" ".join(command))):
        return Kind.STOPPED_EARLY, f"stopped at its first failure ({option[0].split()[-1]})"
    if not any(test.ran for test in report.tests):
        return Kind.NOTHING_RAN, "skipped every test" if report.tests else "ran no test"
    return None
