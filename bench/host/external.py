"""Runs a lab's own suite where the cases run, and turns its JUnit into results."""

import base64
import json
import tarfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from junitparser import Error, Failure, JUnitXml, JUnitXmlError, TestCase

from bench.host.events import events
from bench.host.places import Place
from bench.host.request import Request
from bench.host.runs import write_atomically
from bench.model.events import (
    SuiteEnded,
    SuiteOutput,
)
from bench.model.results import Kind, Result, Status


def run_suite(place: Place, request: Request, name: str, scratch: Path, out: Path) -> list[Result]:
    assert request.target
    suite = request.target.external[name]
    with tarfile.open(scratch / f"{name}.tar", "w", dereference=True) as tar:
        for path in suite.files:
            tar.add(path, path.name)
    order = [place.bring(scratch / f"{name}.tar"), suite.timeout, suite.command]
    said, ended, _ = events(place, ["-m", "bench.runner.external", json.dumps(order)])
    assert isinstance(said, SuiteOutput) and isinstance(ended, SuiteEnded)
    trouble = ended.trouble and (ended.trouble, ended.cause)
    ending: dict[str, Any] = vars(ended) | {"output": said.text, "trouble": trouble}
    xml = base64.b64decode(ending["xml"])
    (out / "external").mkdir(exist_ok=True)
    write_atomically(out / "external" / f"{name}.log", request.redact(ending["output"]))
    results = judge(name, xml, ending)
    for result in results:
        result.id = request.redact(result.id)
    return results


def judge(name: str, xml: bytes, ending: dict[str, Any]) -> list[Result]:
    """The suite's tests, and one more result if the suite as a whole went wrong."""
    results, unreadable = [], "wrote no JUnit XML"
    try:
        results = list(_tests(name, xml)) if xml else []
        unreadable = "" if xml else unreadable
    except (ParseError, JUnitXmlError, ValueError) as error:
        unreadable = f"wrote XML that is not JUnit ({error})"
    code = ending["code"]
    if ending["trouble"]:
        kind, what = ending["trouble"]
    elif code < 0 or code > 128 or (code and not unreadable and not any(r.red for r in results)):
        kind, what = (
            Kind.CRASH,
            f"was killed by signal {-code}" if code < 0 else f"exited with {code}",
        )
    elif unreadable:
        kind, what = Kind.NO_REPORT, f"exited with {code} and {unreadable}"
    elif not any(result.ran for result in results):
        kind, what = Kind.NOTHING_RAN, "skipped every test" if results else "ran no test"
    else:
        return results
    message = f"the suite {name} {what}\n{ending['output'][-4000:]}".strip()
    return [*results, _result(name, "suite", "error", kind=kind, message=message)]


def _result(name: str, test: str, status: Status, **more: Any) -> Result:
    return Result(f"external/{name}/{test}", "external", name, "", "", 1, 0, status, **more)


def _tests(name: str, xml: bytes) -> Iterator[Result]:
    root = JUnitXml.fromstring(xml)
    seen: Counter[str] = Counter(["suite"])
    for case in (case for suite in root for case in suite):
        test = "::".join(filter(None, (case.classname, case.name)))
        if not test and not case.result:  # What pytest leaves of a test that it was stopped in.
            continue
        seen[test] += 1  # CI systems drop a name that repeats.
        test += f"#{seen[test]}" if seen[test] > 1 else ""
        status, kind = _outcome(case)
        texts = [text for each in case.result for text in (each.message, each.text) if text]
        message = "\n".join(texts)[:16_000]
        yield _result(name, test, status, kind=kind, message=message, seconds=case.time or 0.0)


def _outcome(case: TestCase) -> tuple[Status, Kind]:
    outcomes = set(map(type, case.result))
    if Failure in outcomes:
        return "failed", Kind.TEST_FAILURE
    if Error in outcomes:
        return "error", Kind.TEST_ERROR
    return ("skipped", Kind.TEST_SKIP) if outcomes else ("passed", Kind.NONE)
