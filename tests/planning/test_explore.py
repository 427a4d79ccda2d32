import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench import Domain, multiples, registry
from bench.inputs.layouts import STRIDES
from bench.model.job import Job
from bench.ops import OPS
from bench.planning import explore
from bench.planning.named import case_named
from bench.runner.supervisor.rounds import further_rounds

registry.load()

WRONG_IF_WIDE = """
from pathlib import Path

@provider("silu_and_mul", name="mine", modes=["eager"])
def mine(x):
    gate, up = x.float().tensor_split(2, -1)
    wrong = x.shape[-1] > 1000 and not Path({mended!r}).exists()
    return (torch.nn.functional.silu(gate) * up * (2 if wrong else 1)).to(x.dtype)
"""


def draws(op, count, provider=None, sizes=(1,), **job):
    provider = provider or registry.PROVIDERS[op, "torch"]
    return list(explore.cases(Job(**{"platform": "cpu"} | job), range(count), provider, sizes))


@settings(max_examples=60)
@given(st.sampled_from(sorted(OPS)), st.integers(0, 1 << 40), st.sampled_from(["cpu", "cuda"]))
def test_every_draw_comes_back_from_its_id_and_from_its_seed(op, seed, platform):
    how = {"sizes": [1, 2, 4] if OPS[op].distributed else [1], "seed": seed, "platform": platform}
    cases = draws(op, 4, **how)
    assert len({case.id for case in cases}) == 4
    assert [case_named(case.id) for case in cases] == cases == draws(op, 4, **how)


@pytest.mark.parametrize("op", ["add_rms_norm", "all_gather", "attention"])
def test_the_first_draw_is_evidence_in_bfloat16(op):
    firsts = [case for seed in range(300) for case in draws(op, 1, seed=seed)]
    assert {(case.dtype, case.sample.values) for case in firsts} == {("bfloat16", "normal")}
    assert len(firsts) == 300 and all(case.sample.shape[0] for case in firsts)


def test_draws_reach_every_part_of_the_joint_space():
    cases = draws("gated_rms_norm", 300, sizes=[1, 2, 3, 4])
    samples = [case.sample for case in cases]
    assert len({(case.dtype, case.world_size) for case in cases}) == 12
    assert len({sample.params["n_groups"] for sample in samples}) > 15
    assert len({sample.params["eps"] for sample in samples}) > 30
    assert len({pair for sample in samples for pair in sample.layouts.items()}) > 20
    assert len({sample.sequence for sample in samples}) > 4
    assert len({sample.values for sample in samples}) > 15
    assert any(sample.split for sample in samples)
    other_seed = draws("gated_rms_norm", 50, sizes=[1, 2, 3, 4], seed=1)
    assert not {case.id for case in cases} & {case.id for case in other_seed}


def test_draws_have_whole_tiles_and_odd_widths():
    # Only an odd number of groups and of ranks allows an odd width, so it takes many draws to tell.
    widths = [case.sample.shape[-1] for case in draws("gated_rms_norm", 2000, sizes=[1, 2, 3, 4])]
    assert sum(width % 64 == 0 for width in widths) > 0.2 * len(widths)
    assert sum(width % 2 == 1 for width in widths) > 0.05 * len(widths)


def test_a_models_call_is_also_drawn_with_a_tail():
    widths = {case.sample.shape[-1] for case in draws("add_rms_norm", 2000)}
    assert 2880 in widths
    assert len(widths & {2880 + tail for tail in (-8, -4, -3, 3, 4, 8)}) > 1


def test_rows_that_lie_far_apart_have_a_stride_that_a_blas_takes():
    op = OPS["matmul"]
    samples = [case.sample for case in draws(op.name, 3000)]
    shapes = [op.arguments(s)["a"].shape for s in samples if s.layouts.get("a") == "far"]
    strides = [STRIDES["far"](shape)[0] for shape in shapes]
    assert 1 << 30 < max(strides) < 1 << 31


def test_draws_stay_inside_a_providers_domain():
    domain = Domain(sizes={"width": multiples(128), "group_size": [64, 128]}, layouts=[])
    provider = replace(registry.PROVIDERS["group_quant", "torch"], domain=domain)
    samples = [case.sample for case in draws("group_quant", 60, provider)]
    assert len(samples) == 60
    assert all(sample.shape[-1] % 128 == 0 and not sample.layouts for sample in samples)
    assert {sample.params["group_size"] for sample in samples} == {64, 128}


@pytest.mark.parametrize("seconds_each", [0.01, 0.7, 40])
def test_rounds_fill_the_budget_without_a_gap_and_are_few(seconds_each):
    times, numbers = [0.0], list(range(explore.FIRST_ROUND))
    for each in further_rounds(Job(budget=600), 1, 0, lambda: times[-1]):
        numbers += each
        times.append(min(times[-1] + 5 + seconds_each * len(each), 600))
    assert times[-1] == 600 and len(times) <= 11
    assert numbers == list(range(len(numbers)))


def test_a_budget_adds_draws_to_the_plan_until_it_is_spent(bench):
    words = ["--suite", "explore", "--op", "silu_and_mul", "--provider", "torch", "--jobs", 1]
    outcome = bench.run(*words, "--budget", "1m", "--draws", 25)
    assert outcome.code == 0, outcome.text
    planned = (outcome.out / "local" / "plan.txt").read_text().split()
    assert sorted(result["id"] for result in outcome.results()) == sorted(set(planned))
    assert len(planned) == 25
    assert "goes with --suite explore" in bench.run("--draws", 5).text
    assert "expected a time" in bench.run(*words, "--budget", "soon").text


@pytest.mark.slow
def test_a_red_draw_runs_again_on_later_nights_and_other_draws_are_no_loss(bench):
    mended = bench.folder / "mended"
    plugin = bench.plugin(WRONG_IF_WIDE.format(mended=str(mended)))
    words = ["local", "--suite", "explore", "--draws", 12, "--provider", "mine", "--plugin", plugin]

    def night(*more):
        outcome = bench("nightly", *words, *more, "--jobs", 1)
        outcome.out = max((bench.folder / "runs" / "nightly").iterdir())
        return outcome

    first = night("--seed", 0)
    reds = {result["id"] for result in first.red()}
    assert first.code == 1 and reds
    mended.touch()
    second = night()
    assert second.code == 0, second.text
    assert {r["id"] for r in second.results() if r["origin"] == "carried"} == reds
    assert len(second.results()) == 12 + len(reds)
    assert json.loads((second.out / "local" / "request.json").read_text())["selection"]["draw_seed"]
    assert bench("diff", first.out, second.out).code == 0
