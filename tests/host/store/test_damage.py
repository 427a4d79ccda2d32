"""A run folder after a crash or an editor."""

import pytest

from bench.host.store.target_run import TargetRun
from bench.host.verdict.outcome import problems


@pytest.fixture
def folder(bench, store, result):
    return store(bench.folder / "run/a", [result(name) for name in "123"]).folder


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text + b"\n",
        lambda text: text.rstrip(),
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n"),
        lambda text: text + b"\0" * 99 + b"\n",
        lambda text: text.replace(b"\n", b"\n\0\0\0"),
    ],
)
def test_what_loses_no_result_changes_nothing(folder, edit):
    whole, path = TargetRun.load(folder).results, folder / "results.jsonl"
    path.write_bytes(edit(path.read_bytes()))
    run = TargetRun.load(folder)
    assert (run.results, problems(run)) == (whole, [])


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda line: line.replace(b"passed", b"FAILED"), "status: Input should be 'passed'"),
        (lambda line: b"\0" * len(line), "only NUL bytes"),
        (lambda line: line[:40], "Unterminated string"),
        (lambda line: b"[1]", "expected a JSON object"),
        (lambda line: b"{}", "id is missing"),
        (lambda line: b"\xff" + line, "can't decode"),
    ],
)
def test_a_damaged_line_is_named_costs_one_case_and_is_kept(folder, edit, cause):
    path = folder / "results.jsonl"
    first, second, *rest = path.read_bytes().split(b"\n")
    path.write_bytes(b"\n".join([first, edit(second), *rest]))
    run = TargetRun.load(folder)
    damage, gap = problems(run)
    assert (damage.startswith("results.jsonl:2 "), cause in damage) == (True, True), damage
    assert "1 of 3 planned cases never reported" in gap
    run.save_results()
    assert (folder / "damaged.txt").read_bytes() == edit(second) + b"\n"


def test_a_damaged_result_of_an_external_suite_is_never_forgotten(folder):
    (folder / "external.jsonl").write_text("{")
    TargetRun.load(folder).save_results()
    assert "external.jsonl:1" in problems(TargetRun.load(folder))[0]


@pytest.mark.parametrize("text", ["{}", "[]", "", '{"format_version": 2, "target": 7}'])
def test_a_damaged_record_is_named_and_hides_no_other_target(bench, folder, store, result, text):
    store(folder.with_name("b"), [result()])
    (folder / "environment.json").write_text(text)
    outcome = bench("report", "run")
    assert (outcome.code, "run/a/environment.json cannot be read" in outcome.text) == (3, True)
    assert "1 passed" in outcome.text


def test_a_damaged_request_is_named(bench, folder):
    (folder / "request.json").write_text("{}")
    outcome = bench("run", "--resume", "--out", "run")
    assert (outcome.code, "request.json does not say how" in outcome.text) == (2, True)
