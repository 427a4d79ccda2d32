"""`bench run --exitfirst`."""

import json

import pytest

CASE = "all_reduce/mine/float32/eager/tp1/{}-exact"
CASES = [f"--case={CASE.format(size)}" for size in (1, 2, 3, 4)]


@pytest.fixture
def wrong_at_two(bench):
    plugin = bench.plugin(
        """
        @provider("all_reduce", name="mine")
        def mine(x, group):
            if len(x) == 3 and os.path.exists("stall"):
                time.sleep(600)
            return x + (len(x) == 2)
        """
    )
    return ("--plugin", plugin, "--timeout", 600, *CASES)


def known_failures(bench):
    entry = {"case": CASE.format(2), "reason": "It adds one.", "kind": "wrong-value"}
    return ("--known-failures", bench.write("known.yaml", json.dumps({"known_failures": [entry]})))


def test_it_stops_at_the_first_red_result_and_can_be_resumed(bench, wrong_at_two):
    stall = bench.write("stall", "")
    stopped = bench.run("-x", *wrong_at_two)
    assert stopped.code == 1, stopped.text
    assert [result["status"] for result in stopped.results()] == ["passed", "failed"]
    assert "2 of 4 planned cases were not run" in stopped.text
    assert bench("report", stopped.out).code == 1

    excused = bench("report", stopped.out, *known_failures(bench))
    assert excused.code == 3, excused.text

    (bench.folder / stall).unlink()
    resumed = bench("run", "--resume", "--out", stopped.out, out=stopped.out)
    assert (resumed.code, len(resumed.results())) == (1, 4), resumed.text
    assert "--exitfirst" not in resumed.text


def test_a_known_failure_does_not_stop_it(bench, wrong_at_two):
    outcome = bench.run("-x", *wrong_at_two, *known_failures(bench))
    assert (outcome.code, len(outcome.results())) == (0, 4), outcome.text


def test_it_does_not_go_with_retries(bench):
    outcome = bench("run", "-x", "--retries", 1)
    assert (outcome.code, "--retries come after" in outcome.text) == (2, True)
