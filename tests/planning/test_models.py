"""The cases of `--suite models` and `--suite perf`."""

import json
import shlex
from functools import cache

import pytest

from bench import ROWS, Dim, Domain, Op, Sample, multiples, provider, registry
from bench.model.errors import UsageError
from bench.model.job import Job
from bench.ops import OPS
from bench.planning.models.costs import CPU, seconds
from bench.planning.models.suite import ModelCases
from bench.planning.named import case_named
from bench.planning.plan import preview
from bench.registry import PROVIDERS

registry.load()
SERVING = {"suite": "models", "dtypes": ["bfloat16"], "modes": ["eager"]}
TINY = {
    "model_type": "llama",
    "hidden_size": 72,
    "intermediate_size": 200,
    "num_attention_heads": 3,
    "vocab_size": 100,
}


@cache
def among_all_ops(op, platform="cpu", *models):
    source = ModelCases(Job(platform=platform, models=list(models), **SERVING), OPS)
    return list(source(PROVIDERS[op, "torch"], [1, 2] if OPS[op].distributed else [1]))


@pytest.fixture
def forgetting():
    """Undoes what a test registers."""
    ops, providers = dict(OPS), dict(PROVIDERS)
    yield
    for registered, before in ((OPS, ops), (PROVIDERS, providers)):
        registered.clear()
        registered.update(before)


def test_equal_calls_run_once_and_name_every_model():
    cases = among_all_ops("add_rms_norm")
    calls = [(case.sample.shape, case.sample.params["eps"]) for case in cases]
    assert len(calls) == len(set(calls))
    models = cases[calls.index(((1, 7168), 1e-6))].sample.models
    assert models == {m: [1, 2, 4, 8, 16] for m in ("deepseek-v3", "deepseek-v3.2", "kimi-k2")}


def test_a_cpu_keeps_every_width_and_both_sides_of_the_usual_thresholds():
    tokens = {}
    for case in among_all_ops("add_rms_norm"):
        tokens.setdefault(case.sample.shape[1], set()).add(case.sample.shape[0])
    assert {2880, 4096, 5120, 7168, 8192, 16384} <= tokens.keys()
    assert all({1, 16, 19, 67, 259} <= counts for counts in tokens.values())
    assert {32, 33, 64, 65, 256, 1027, 4099} <= tokens[7168]


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_every_projection_of_deepseek_on_eight_ranks_is_reached(platform):
    reached = {case.sample.shape[:0:-1] for case in among_all_ops("block_scaled_matmul", platform)}
    attention = {(576, 7168), (1536, 7168), (2112, 7168), (3072, 1536), (4096, 512), (7168, 2048)}
    assert attention | {(4608, 7168), (7168, 2304), (512, 7168), (7168, 256)} <= reached


def test_a_cpu_reaches_the_far_edge_of_each_size():
    op = OPS["paged_attention"]
    calls = [op.sizes(case.sample) for case in among_all_ops(op.name)]
    for size, least in {
        "longest": 131_072,
        "blocks": 65_537,
        "heads": 32,
        "sequences": 513,
    }.items():
        assert max(call[size] for call in calls) >= least
    assert any(call["heads"] >= 8 and call["longest"] > 16_384 for call in calls)


def test_an_op_keeps_to_its_time_and_a_narrower_run_only_adds_cases():
    cases = among_all_ops("add_rms_norm")
    spent = sum(seconds(OPS[case.op], case.sample, 1, CPU) for case in cases[:-1])
    assert 0.6 * CPU.for_each_op < spent < CPU.for_each_op
    deeper = preview(
        Job(platform="cpu", ops=["add_rms_norm"], providers=["torch"], **SERVING)
    ).cases
    assert deeper[: len(cases)] == cases != deeper


@pytest.mark.parametrize("op", sorted(OPS))
def test_each_op_has_calls_whose_ids_name_them(op):
    models = ["deepseek-v3.2", "gpt-oss-20b", "nemotron-3-nano", "qwen3-next-80b-a3b"]
    source = ModelCases(Job(platform="cuda", models=models, budget=2, **SERVING), OPS)
    cases = list(source(PROVIDERS[op, "torch"], [2 if OPS[op].distributed else 1]))
    assert any(case.sample.models for case in cases)
    assert [case_named(case.id) for case in cases[:20]] == cases[:20]


def test_a_limit_shows_once_and_the_time_goes_to_what_the_provider_takes(forgetting):
    domain = Domain(sizes={"width": multiples(4096)}, layouts=[])
    provider("gated_rms_norm", name="narrow", domain=domain)(print)
    job = Job(platform="cpu", providers=["narrow"], world_sizes=[1], budget=1, **SERVING)
    samples = [case.sample for case in preview(job).cases]
    outside = [sample for sample in samples if sample.shape[-1] % 4096 or sample.layouts]
    assert len(outside) == 2 < len(samples) / 10


def test_an_op_without_the_hook_runs_at_hidden_sizes_and_says_so(forgetting):
    class Twice(Op):
        name, dims = "twice", (ROWS, Dim("width"))

        def upstream(self):
            return [Sample((3, 5))]

        def expect(self, problem):
            return (problem.copied(2 * problem.own("x")),)

        def model_shapes(self):
            return [Sample((8, 24))]

    provider("twice", name="mine")(print)
    plan = preview(Job(providers=["mine"], models=["gpt-oss-20b"], **SERVING))
    assert {(case.sample.shape[1], len(case.sample.models)) for case in plan.cases} == {(2880, 0)}
    assert plan.notes == ["twice has no model_calls(), so it runs only at the hidden sizes"]
    timed = preview(Job(suite="perf", providers=["mine"])).cases
    assert {case.sample.name for case in timed} == {"8x24-normal-timed"}

    Twice.model_calls = lambda self, model, step: [Sample((1, 1))]
    with pytest.raises(UsageError, match="must return a dict from names to samples"):
        preview(Job(providers=["mine"], **SERVING))


def test_perf_times_the_named_model():
    job = Job(suite="perf", ops=["add_rms_norm"], providers=["torch"], models=["gpt-oss-20b"])
    assert {case.sample.shape for case in preview(job).cases} == {(16, 2880), (4096, 2880)}


@pytest.mark.slow
def test_a_red_names_its_model_everywhere_and_needs_the_file_no_more(bench):
    config = bench.write("Tiny-1B/config.json", json.dumps(TINY))
    plugin = bench.plugin(
        """
        @provider("silu_and_mul", name="mine", modes=["eager"], dtypes=["bfloat16"])
        def mine(x):
            gate, up = x.float().chunk(2, -1)
            return (gate * gate.sigmoid() * up * (len(x) != 129)).to(x.dtype)
        """
    )
    selection = ("--plugin", plugin, "--provider", "mine", "-k", "/12")
    run = bench.run("--model", config.parent, *selection)
    (red,) = run.red()
    assert (run.code, red["models"]) == (1, {"Tiny-1B": [1]})
    assert "affects: Tiny-1B (tp 1)" in run.text
    for report in ("local/junit-bfloat16.xml", "report.html"):
        assert "Tiny-1B (tp 1)" in (run.out / report).read_text()

    config.unlink()
    (run.out / "local/results.jsonl").write_text("")
    resumed = bench("run", "--resume", "--out", run.out, out=run.out)
    assert [each["models"] for each in resumed.red()] == [{"Tiny-1B": [1]}], resumed.text
    assert bench.run(*shlex.split(red["rerun"])[2:]).code == 1


def test_a_refused_view_is_tried_dense_at_the_same_shape(bench):
    plugin = bench.plugin(
        """
        @provider("gated_rms_norm", name="mine", modes=["eager"], dtypes=["bfloat16"])
        def mine(x, gate, *rest):
            if not gate.is_contiguous():
                raise Unsupported("needs contiguous input")
            return x
        """
    )
    selection = ("--plugin", plugin, "--provider", "mine", "--world-size", 1, "-k", "/19x512-")
    (red,) = bench.run("--model", "nemotron-3-nano", *selection).red()
    assert ("gate.part" in red["id"], red["models"]) == (False, {"nemotron-3-nano": [8]})


def test_the_matrix_names_models_and_files_beside_it(bench):
    bench.write("lab/tiny.json", json.dumps(TINY))
    target = "{platform: cpu, base: x, suite: models, models: [gpt-oss-20b, tiny.json]}"
    matrix = bench.write("lab/matrix.yaml", f"targets: {{a: {target}}}")
    words = (
        "plan",
        "a",
        "--matrix",
        matrix,
        "--op",
        "add_rms_norm",
        "--provider",
        "torch",
        "--mode",
        "eager",
    )
    listing = bench(*words).text
    assert all(f"/1x{width}-" in listing for width in (72, 2880))
    wrong = bench(*words, "--suite", "full", "--model", "qwen3-8b")
    assert (wrong.code, "--model goes with --suite models" in wrong.text) == (2, True)


def test_a_gpu_reaches_the_experts_of_deepseek_as_they_are_served():
    served = [
        case
        for case in among_all_ops("fused_moe", "cuda")
        if 8 in case.sample.models.get("deepseek-v3", ()) and case.sample.params.get("fp8_weights")
    ]
    assert (256, 7168, 256) in {case.sample.shape[1:] for case in served}


def test_a_model_needs_only_the_ops_of_its_own_weight_format():
    needed = (
        ModelCases(Job(suite="models", models=["deepseek-v3"]), [])
        .reach()
        .model_map(["deepseek-v3"])
        .ops
    )
    assert {"block_scaled_matmul", "fused_moe", "mla_decode"} <= needed["deepseek-v3"].keys()
    assert not {"int4_matmul", "fp4_matmul", "scaled_matmul"} & needed["deepseek-v3"].keys()
