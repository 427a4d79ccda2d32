import re
import subprocess
import sys

import pytest

from bench.host.cli.commands.selftest import Tally
from bench.model.errors import InfrastructureError
from bench.model.events import Canary, LeftOut, Planned
from bench.model.results import Kind, Result
from bench.model.stack import Hardware


def scores(outcome, row):
    return tuple(map(int, re.search(rf"{row} +(\d+)/(\d+)", outcome.text).groups()))


@pytest.mark.parametrize(
    "suite",
    [
        pytest.param("full", marks=pytest.mark.slow),
        *(pytest.param(name, marks=pytest.mark.rig) for name in ("models", "explore")),
    ],
)
def test_every_fault_is_caught(bench, suite):
    outcome = bench("selftest", "--provider", "fault", "--suite", suite)
    assert outcome.code == 0, outcome.text
    caught, planted = scores(outcome, "all faults")
    assert caught == planted > 0


def test_every_kind_has_a_fault_and_every_op_a_variant():
    listing = """
from bench import registry
registry.load(selftest=True)
from bench.ops import OPS
from bench.selftest import FAULTS, KINDS
print(set(KINDS) - {fault.kind for fault in FAULTS.values()})
print(set(OPS) - {op for op, _ in FAULTS})
print(set(OPS) - {op for op, name in registry.PROVIDERS if name.startswith("correct.")})
"""
    assert subprocess.check_output([sys.executable, "-c", listing], text=True) == "set()\n" * 3


@pytest.mark.slow
def test_the_variants_nearest_their_bounds_are_not_flagged(bench):
    names = ("rounds_h", "backwards_in_dtype", "ties_away_from_zero")
    variants = (word for name in names for word in ("--provider", f"correct.{name}"))
    outcome = bench("selftest", *variants, "--suite", "explore", "--draws", 60)
    assert scores(outcome, "correct variants flagged") == (0, 3), outcome.text


def test_every_variant_passes_a_draw(bench):
    outcome = bench("selftest", "--provider", "correct", "--suite", "explore", "--draws", 1)
    flagged, variants = scores(outcome, "correct variants flagged")
    assert (outcome.code, flagged) == (0, 0) and variants > 100, outcome.text


@pytest.mark.slow
def test_a_miss_is_reported(bench):
    outcome = bench(
        "selftest",
        "--provider",
        "fault.k7.power_of_two_ranks",
        "--world-size",
        1,
        "--dtype",
        "float32",
    )
    assert outcome.code == 1
    assert "power_of_two_ranks: missed" in outcome.text


def test_an_entry_may_be_left_out_only_because_of_the_platform():
    def result(name, status, kind=Kind.NONE, judged=0.0):
        axes = ("op", name, "float16", "eager", 1, 0)
        return Result("/".join(axes[:2]), *axes, status, kind=kind, message="why", judged=judged)

    results = [
        result("caught", "failed", Kind.WRONG_VALUE),
        result("judged", "passed", judged=1.0),
        result("needs_graphs", "skipped", Kind.PLATFORM),
        result("refuses", "skipped", Kind.UNSUPPORTED),
        result("only_empty", "passed"),
    ]
    left_out = [LeftOut("op", "foreign", "why", foreign=True), LeftOut("op", "no_library", "why")]
    ids, tally = [*(each.id for each in results), "op/silent"], Tally()
    for event in (Planned(ids, left_out, [], Hardware("cpu", "", "", 1)), *results):
        tally.add(event)
    selected = tally.planned | {("op", name) for name in ("foreign", "no_library", "unplanned")}
    lost = {"refuses", "only_empty", "no_library", "silent"}
    assert {name for _, name in tally.missing(selected, narrowed=True)} == lost
    assert {name for _, name in tally.missing(selected, narrowed=False)} == {*lost, "unplanned"}
    with pytest.raises(InfrastructureError, match="canary"):
        tally.add(Canary(caught=False))


@pytest.mark.rig
def test_no_variant_is_flagged(bench):
    outcome = bench("selftest", "--provider", "correct")
    flagged, variants = scores(outcome, "correct variants flagged")
    assert (outcome.code, flagged) == (0, 0), outcome.text
    assert variants


@pytest.mark.rig
@pytest.mark.parametrize("seed", range(20))
def test_torch_raises_no_false_alarm(bench, seed):
    outcome = bench.run("--suite", "full", "--provider", "torch", "--seed", seed)
    assert outcome.code == 0, outcome.text


@pytest.mark.rig
@pytest.mark.parametrize("seed", range(10))
def test_random_draws_raise_no_false_alarm(bench, seed):
    draws = ("--suite", "explore", "--draws", 10, "--seed", seed)
    for outcome in (
        bench.run("--provider", "torch", *draws),
        bench("selftest", "--provider", "correct", *draws),
    ):
        assert outcome.code == 0, outcome.text
