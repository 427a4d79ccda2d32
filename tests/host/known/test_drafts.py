"""`bench known`, and trying its entries with `bench report`."""

import random
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from bench import registry
from bench.host.reports.known_draft import draft
from bench.host.verdict.known_failures import try_files
from bench.model.job import Job
from bench.model.results import Result, Violation
from bench.planning.plan import preview

PLUGIN = """
@provider("all_reduce", name="mine", modes="eager")
def mine(x, group):
    if not x.numel():
        raise RuntimeError(f"cannot launch a grid for {{x.shape}}")
    return {} if x.shape[-1] % 8 else x
"""


@pytest.mark.slow
def test_drafted_entries_excuse_the_reds_and_nothing_grosser(bench):
    selection = ("--provider", "mine", "--suite", "full", "--dtype", "float32", "-k", "-normal")
    words = ("--plugin", "plugin.py", *selection, "--world-size", 1)
    bench.plugin(PLUGIN.format("x * 1.001"))
    red = bench.run(*words)
    assert red.code == 1, red.text
    known = bench.write("known.yaml", bench("known", red.out).text)
    entries = yaml.safe_load(known.read_text())["known_failures"]
    assert {entry["kind"] for entry in entries} == {"wrong-value", "exception"}
    assert "not a multiple of" in known.read_text()

    stored = red.results()
    assert bench("report", red.out, "--known-failures", known).code == 0
    assert red.results() == stored
    assert bench("report", red.out).code == 1

    bench.plugin(PLUGIN.format("x * 1.1"))
    worse = bench.run(*words, "--known-failures", known)
    assert {r["kind"] for r in worse.results() if r["status"] == "xfailed"} == {"exception"}
    assert (worse.code, "now fails differently" in worse.text) == (1, True)

    known.write_text("known_failures: []")
    assert "xfailed" not in bench("report", worse.out, "--known-failures", known).text


@pytest.fixture(scope="module")
def cases():
    registry.load()
    job = Job(suite="full", platform="cpu", ops=["add_rms_norm"], providers=["torch"])
    return preview(job).cases


def run_with(finished, cases, is_red):
    def result(case):
        violations = [Violation("wrong-value", "off", "output", 0.01, False, 0.5)]
        red = {"status": "failed", "kind": "wrong-value", "violations": violations}
        axes = (case.op, case.provider, case.dtype, case.mode, case.world_size)
        return Result(case.id, *axes, 0, **(red if is_red(case) else {"status": "passed"}))

    return finished(Path("a"), list(map(result, cases)), packages={"torch": "2.13.0+cpu"})


@pytest.mark.parametrize(
    ("is_red", "trait"),
    [
        (lambda case: 0 in case.sample.shape, {"rows": "0"}),
        (lambda case: case.sample.layouts.get("x") == "sliced", {"layout": "x.sliced"}),
        (lambda case: case.sample.shape[-1] % 8, {"width": "not a multiple of 8"}),
        (lambda case: case.sample.shape[-1] % 128 == 1, {"width": "one past a multiple of 128"}),
    ],
)
def test_a_fault_with_one_trait_gets_one_entry(finished, cases, is_red, trait):
    (entry,) = yaml.safe_load(draft([run_with(finished, cases, is_red)]))["known_failures"]
    assert entry["when"].items() >= trait.items()
    assert (entry["versions"], entry["max_error"]) == ({"torch": "==2.13.0"}, 0.03)


def test_unwritten_memory_is_one_fault_whether_it_reads_as_nan_or_not(finished, cases):
    run = run_with(finished, cases, lambda case: case.sample.shape[-1] % 8)
    for number, result in enumerate(result for result in run.results if result.red):
        result.violations = [Violation("wrong-value", "off", "output", 1e30, bool(number % 2), 0.5)]
    (entry,) = yaml.safe_load(draft([run]))["known_failures"]
    assert (entry["when"]["width"], entry["nonfinite"]) == ("not a multiple of 8", True)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.floats(0, 1))
def test_a_draft_selects_every_red_case_and_no_other(
    finished, cases, tmp_path_factory, seed, share
):
    chance = random.Random(seed)
    some = chance.sample(cases, 120)
    run = run_with(finished, some, lambda _: chance.random() < share)
    red = {result.id for result in run.results if result.red}
    path = tmp_path_factory.mktemp("draft") / "known.yaml"
    path.write_text(draft([run]))
    try_files(run, [path])
    own = [entry for entry in run.record.known_failures if not entry.shipped]
    assert {case.id for case in some if any(entry.selects(case.id) for entry in own)} == red
    assert {result.id for result in run.results if result.status == "xfailed"} == red
