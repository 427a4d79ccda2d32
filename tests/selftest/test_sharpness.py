"""The figures of `bench selftest --sharpness` are what a run really sees."""

import re

import pytest

from bench.ops import OPS
from bench.planning.sharpness import measure

PLUGIN = """
from bench import Op, Real, Sample, provider

class Scale(Op):
    name = "scale"
    params = {"gain": Real(0, 9), "unused": Real(0, 9)}

    def upstream(self):
        return [Sample((8, 64), {"gain": 3.0, "unused": 1.0})]

    def expect(self, problem):
        value = problem.own("x") * problem.params["gain"]
        return (problem.rounded(value, value.abs() * 0.03),)

for name, error in (("near", 1.028), ("far", 1.032)):
    provider("scale", name=name)(lambda x, gain, unused, error=error: x * gain * error)
"""


@pytest.mark.slow
def test_a_plug_ins_op_is_measured_and_sees_just_that_error(bench, tmp_path):
    (plugin := tmp_path / "scale.py").write_text(PLUGIN)
    selection = ("--plugin", plugin, "--op", "scale", "--dtype", "float32")
    outcome = bench("selftest", *selection)
    assert outcome.code == 0, outcome.text
    rows = re.findall(r"^scale +(.*?) +(\S+)$", outcome.text, re.M)
    assert rows == [("output", "3.00%"), ("parameter gain", "3.00%"), ("parameter unused", "none")]
    run = bench.run(*selection, "--mode", "eager")
    results, note = run.results(), "the bound of scale lets output be off by 3.00% in float32; that"
    assert note in run.text
    assert note in (run.out / "report.html").read_text()
    assert "the bound of" not in bench.run("--plugin", plugin, "--case", results[0]["id"]).text
    assert {r["provider"]: r["status"] for r in results} == {"near": "passed", "far": "failed"}


def test_the_epsilon_of_a_norm_is_seen():
    assert measure("add_rms_norm", "bfloat16").parameters["eps"] < 0.02


@pytest.mark.rig
@pytest.mark.parametrize("op", sorted(OPS))
def test_each_op_sees_one_percent_in_bfloat16(op):
    errors = measure(op, "bfloat16").outputs
    assert all(error is not None and error <= 0.01 for error in errors.values()), errors
