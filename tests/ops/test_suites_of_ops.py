"""Ops inherit the probes, and their bounds judge what the probes draw."""

import subprocess
import sys
from dataclasses import replace

import pytest

from bench import registry
from bench.inputs.oracle import Payload, expect
from bench.inputs.payloads import draw_payload
from bench.model.cases import Case
from bench.model.departures import Departures
from bench.ops import OPS

LAYER = (
    "add_rms_norm",
    "silu_and_mul",
    "token_quant",
    "block_scaled_matmul",
    "rotary_embedding",
    "topk_softmax",
    "paged_attention",
    "all_to_all",
)


@pytest.mark.parametrize(
    "names",
    [pytest.param(LAYER[::7], marks=pytest.mark.slow), pytest.param(LAYER, marks=pytest.mark.rig)],
)
def test_torch_passes_the_full_suite_in_one_dtype(bench, names):
    ops = [word for op in names for word in ("--op", op)]
    outcome = bench.run(
        *ops,
        "--suite",
        "full",
        "--mode",
        "eager",
        "--dtype",
        "float16",
        "--provider",
        "torch",
        "--world-size",
        1,
        "--world-size",
        3,
    )
    assert outcome.code == 0, outcome.text
    for op in names:
        ids = " ".join(
            r["id"] for r in outcome.results() if (r["op"], r["status"]) == (op, "passed")
        )
        for probe in ("/0x", "nonfinite", ".transposed", ".far", "tiled", "-sizes", "-marathon"):
            assert probe in ids, (op, probe)


@pytest.mark.parametrize("op", LAYER)
def test_the_catalogue_has_faults_and_variants(op):
    registry.load(selftest=True)
    kinds = [name.split(".")[0] for owner, name in registry.PROVIDERS if owner == op]
    assert kinds.count("fault") >= 5 and kinds.count("correct") >= 2


@pytest.mark.parametrize("op", LAYER)
def test_any_axis_can_shrink_to_one_and_still_be_judged(op):
    for sample in OPS[op].upstream():
        smallest = replace(sample, shape=(1,) * len(sample.shape))
        for shrunk in (smallest, *(sample.resized(axis, 1) for axis in range(len(sample.shape)))):
            case = Case(op, "torch", "bfloat16", "eager", 1, OPS[op].fit(shrunk, 1))
            payload = Payload(case.sample, draw_payload(case, case.sample, "test"), {})
            for expected in expect(case, payload, 0, Departures()):
                assert expected.value.numel() and expected.bound.isfinite().all()


def test_defining_an_op_needs_no_torch():
    code = "import sys, bench; assert 'bench.ops' not in sys.modules; bench.Op; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "bench.ops" in loaded and "torch" not in loaded
