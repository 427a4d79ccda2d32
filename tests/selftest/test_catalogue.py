import re

import pytest


def scores(outcome, row):
    return tuple(map(int, re.search(rf"{row} +(\d+)/(\d+)", outcome.text).groups()))


def test_every_fault_is_caught(bench):
    outcome = bench("selftest", "--provider", "fault")
    assert outcome.code == 0, outcome.text
    caught, total = scores(outcome, "all faults")
    assert caught == total >= 80
    assert len(re.findall(r"^K\d+ ", outcome.text, re.M)) == 12


def test_the_variants_nearest_their_bounds_are_not_flagged(bench):
    names = ("rounds_h", "backwards_in_dtype", "ties_away_from_zero")
    outcome = bench(
        "selftest", *(word for name in names for word in ("--provider", f"correct.{name}"))
    )
    assert scores(outcome, "correct variants flagged") == (0, 3), outcome.text


def test_a_miss_is_reported(bench):
    outcome = bench("selftest", "--provider", "fault.k7.power_of_two_ranks", "--world-size", 1)
    assert outcome.code == 1
    assert "power_of_two_ranks: missed" in outcome.text


@pytest.mark.rig
def test_no_variant_is_flagged(bench):
    flagged, total = scores(bench("selftest", "--provider", "correct"), "correct variants flagged")
    assert flagged == 0
    assert total >= 20


@pytest.mark.rig
@pytest.mark.parametrize("seed", range(20))
def test_torch_raises_no_false_alarm(bench, seed):
    outcome = bench.run("--suite", "full", "--provider", "torch", "--seed", seed)
    assert outcome.code == 0, outcome.text
