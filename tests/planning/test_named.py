"""Cases that someone asks for by id or by shape."""

import pytest

from bench import Op, Sample, registry
from bench.model.errors import UsageError
from bench.model.job import Job
from bench.ops import OPS
from bench.planning.named import case_named
from bench.planning.plan import preview
from bench.planning.tiling import may_tile

registry.load()


def planned(**selection):
    return preview(Job(platform="cuda", providers=["torch"], **selection)).cases


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["full", "perf"])
def test_every_planned_id_names_its_own_case(suite):
    cases = planned(suite=suite, devices=4, dtypes=["bfloat16"])
    assert [case_named(case.id) for case in cases] == cases


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("topk_softmax/torch/float16/eager/tp1/9x9", "it is not op/provider"),
        ("topk_softmx/torch/float16/eager/tp1/9x9-normal", "did you mean 'topk_softmax'"),
        ("silu_and_mul/troch/float16/eager/tp1/9x9-normal", "did you mean 'torch'"),
        ("silu_and_mul/torch/int8/eager/tp1/9x9-normal", "unknown dtype"),
        ("silu_and_mul/torch/float16/eager/tp2/9x9-normal", "runs on one rank"),
        ("silu_and_mul/torch/float16/eager/tp1/9x9-zeroes", "did you mean 'zeros'"),
        ("silu_and_mul/torch/float16/eager/tp1/9x9-normal-y.sliced", "unknown tensor"),
        ("silu_and_mul/torch/float16/eager/tp1/9x9-normal-x.slice", "did you mean 'sliced'"),
        ("silu_and_mul/torch/float16/eager/tp1/9x9-normal-twice-again", "repeats"),
        ("silu_and_mul/torch/float16/eager/tp1/9x9-normal-k8", "has no parameter"),
        ("silu_and_mul/torch/float16/eager/tp1/999999x99999-normal-tiled", "at most 2\\^33"),
        ("silu_and_mul/torch/float16/eager/tp1/99999x9999-normal", "must be tiled or spliced"),
        ("topk_softmax/torch/float16/eager/tp1/9x9-normal-k8", "renormalize: it is missing"),
        ("topk_softmax/torch/float16/eager/tp1/9x9-normal-k0-renormalize1", "from 1 to 1024"),
        ("topk_softmax/torch/float16/eager/tp1/9x7-normal-k8-renormalize1", "takes is 9x8"),
        ("all_gather/torch/float16/eager/tp2/9x9-normal-dim2", "not one of 2 axes"),
        ("all_gather/torch/float16/eager/tp2/99x9-normal-dim0-tiled", "cannot be tiled"),
        ("all_reduce/torch/float16/eager/tp3/9-normal-halves", "an even number of ranks"),
        ("cache_write/torch/float16/eager/tp1/9x9-normal-block4", "is tokens x heads x head"),
        ("cache_write/torch/float16/eager/tp1/9x1x9-normal-block4-slots.broadcast", "cannot be"),
    ],
)
def test_a_bad_id_is_refused_with_its_cause(tail, message):
    with pytest.raises(UsageError, match=message):
        case_named(tail)


@pytest.mark.parametrize("text", [".001", "1E-3", "+0.001", " 1e-3 "])
def test_a_number_may_be_typed_in_any_usual_way(text):
    cases = planned(ops=["add_rms_norm"], shape="1x1x1x1x1x1x2x3", params=[f"eps={text}"])
    assert {case.sample.params["eps"] for case in cases} == {0.001}


def test_an_undeclared_op_whose_rows_differ_far_down_is_not_tiled():
    class Window(Op):
        def upstream(self):
            return [Sample((8, 64))]

        def expect(self, problem):
            x = problem.own("x").clone()
            x[self.length :] = 0
            return (problem.copied(x),)

    for length, tiled in ((4096, False), (1 << 40, True)):
        op = type("Window", (Window,), {"name": f"window_{length}", "length": length})()
        try:
            assert may_tile(op, Sample((8192, 512))) == tiled
        finally:
            del OPS[op.name]


def test_a_shape_gets_the_value_and_layout_probes():
    cases = planned(ops=["topk_softmax"], shape="4096x7168", params=["k=6", "renormalize=false"])
    samples = [case.sample for case in cases]
    assert {(s.shape, s.params["k"], s.params["renormalize"], s.tiled) for s in samples} == {
        ((4096, 7168), 6, False, True)
    }
    assert {"ties", "nonfinite"} <= {sample.values for sample in samples}
    assert {"logits": "transposed"} in [sample.layouts for sample in samples]


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"shape": "8x8"}, "exactly one --op"),
        ({"ops": ["all_reduce"], "params": ["k=1"]}, "goes with --shape"),
        ({"ops": ["all_reduce"], "shape": "8 by 8"}, "such as 4096x7168"),
        ({"ops": ["topk_softmax"], "shape": "8x8", "params": ["k"]}, "NAME=VALUE"),
        ({"ops": ["topk_softmax"], "shape": "8x8", "params": ["kk=1"]}, "did you mean 'k'"),
        ({"ops": ["reduce_scatter"], "shape": "7x8", "world_sizes": [2]}, "takes is 8x8"),
    ],
)
def test_a_bad_shape_is_refused_with_its_cause(selection, message):
    with pytest.raises(UsageError, match=message):
        planned(**selection)


@pytest.mark.slow
def test_a_shape_that_no_suite_has_is_run_rerun_and_shrunk(bench):
    plugin = bench.plugin(
        """
        from bench.providers.pytorch import topk_softmax

        @provider("topk_softmax", "mine")
        def mine(logits, k, renormalize):
            weights, ids = topk_softmax(logits, k, renormalize)
            return weights * (1.01 if k == 7 and logits.stride(-1) > 1 else 1), ids
        """
    )
    words = ("--plugin", plugin, "--provider", "mine", "--dtype", "bfloat16")
    outcome = bench.run(*words, "--op", "topk_softmax", "--shape", "19x77", "--param", "k=7")
    case = "topk_softmax/mine/bfloat16/eager/tp1/19x77-normal-k7-renormalize1-logits."
    assert {result["id"] for result in outcome.red()} == {case + "stepped", case + "transposed"}
    made = bench("repro", outcome.out, "--case", case + "stepped", "--out", "bug")
    shrunk = next(line.strip() for line in made.text.splitlines() if "/1x7-" in line)
    assert bench.run(*words, "--case", shrunk, "--repeat", 3).code == 1
