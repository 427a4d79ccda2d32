import shlex
from dataclasses import replace
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench import registry
from bench.inputs.sequences import steps
from bench.model.cases import DTYPES, MODES
from bench.model.job import Job
from bench.ops import OPS
from bench.planning import sources
from bench.planning.keywords import may_match
from bench.planning.plan import preview

registry.load()


def ids(**selection):
    return [case.id for case in preview(Job(platform="rocm", devices=4, **selection)).cases]


@pytest.fixture(scope="module")
def full():
    return ids(suite="full", providers=["torch"])


def test_upstream_holds_the_upstream_tests():
    norm = "gated_rms_norm/vllm/float16/eager/tp2/8x128x{}-normal-n_groups{}"
    norm += "-eps1e-06-x.sliced-gate.sliced"
    quant = "group_quant/aiter.vllm/bfloat16/{}/tp1/{}-normal-group_size128"
    wanted = {
        *(norm.format(*each) for each in ((64, 1), (64, 2), (64, 4), (100, 5))),
        *(quant.format(mode, "128x4096") for mode in ("opcheck", "reduce-overhead")),
        *(quant.format("eager", s) for s in ("64x2048", "256x8192", "32x1024", "512x4096")),
        *(
            f"all_reduce/aiter.vllm/{dtype}/{mode}/tp2/{shape}-normal"
            for dtype in ("float16", "bfloat16")
            for mode in ("eager", "graph")
            for shape in ("2x7168", "128x8192")
        ),
        *(
            f"{op}/vllm.async_tp{gemm}/bfloat16/{mode}/tp2/128x128x{width}-normal-dim0-b.transposed"
            for op, gemm, width in (
                ("matmul_reduce_scatter", "", 256),
                ("matmul_reduce_scatter", ".rocm_gemm", 256),
                ("all_gather_matmul", "", 128),
                ("all_gather_matmul", ".rocm_gemm", 256),
            )
            for mode in ("compile", "compile-dynamic")
        ),
        "all_reduce/torch/float32/eager/tp2/8-exact",
        "all_gather/torch/float32/eager/tp2/2x3x4-normal-dim-1",
    }
    assert wanted <= set(ids(suite="upstream", require=["vllm", "aiter"]))


def test_smoke_is_the_eager_cases_and_one_in_each_other_mode():
    smoke, upstream = (ids(suite=s, providers=["torch"]) for s in ("smoke", "upstream"))
    assert [i for i in smoke if "/eager/" in i] == [i for i in upstream if "/eager/" in i]
    assert sorted(i.split("/")[3] for i in smoke if "/eager/" not in i) == sorted(MODES[1:])


def test_smoke_has_a_compiled_case_of_each_op_that_is_named():
    ops = ["silu_and_mul", "add_rms_norm"]
    found = ids(ops=ops, modes=["compile"], providers=["torch"])
    assert sorted(case_id.split("/")[0] for case_id in found) == sorted(ops)


def test_full_has_every_op_in_every_dtype_and_mode_under_ids_that_are_safe_to_paste(full):
    assert all(shlex.quote(case_id) == case_id for case_id in full)
    parts = [case_id.split("/") for case_id in full]
    assert len({(op, dtype) for op, _, dtype, *_ in parts}) == len(OPS) * len(DTYPES)
    offered = {(op, mode) for op in OPS for mode in registry.PROVIDERS[op, "torch"].modes}
    assert {(op, mode) for op, _, _, mode, *_ in parts} == offered


@settings(max_examples=30)
@given(st.randoms(use_true_random=False))
def test_any_case_of_any_selection_is_found_by_its_id(random):
    selection = {
        "ops": [random.choice(sorted(OPS))],
        "dtypes": random.sample(DTYPES, random.randint(1, 3)),
        "world_sizes": [1, *random.sample([2, 3, 4, 8], random.randint(0, 3))],
    }
    case_id = random.choice(
        ids(suite=random.choice(["upstream", "full"]), providers=["torch"], **selection)
    )
    assert ids(cases=[case_id]) == [case_id]


@given(st.text(), st.lists(st.text(), max_size=3), st.integers())
def test_a_job_survives_the_command_line(keyword, plugins, seed):
    job = Job(keyword=keyword, plugins=plugins, seed=seed, share_devices=True)
    assert Job.parse(job.arguments()) == job


def test_a_named_case_leaves_no_other_provider_out():
    job = Job(cases=["all_reduce/torch/float16/eager/tp2/2x7168-normal"], platform="cpu")
    assert preview(job).left_out == []
    assert "vllm" in {each.provider for each in preview(Job(platform="cpu")).left_out}


def neuron_cases(arch, **target):
    job = Job(platform="neuron", arch=arch, suite="full", providers=["torch", "xla"], **target)
    return preview(job).cases


@pytest.mark.slow
def test_neurons_full_fits_a_night():
    thinned = neuron_cases("trn2", offered_world_sizes=[1, 4, 16])
    graphs = {
        (case.id.rpartition("/")[0], repr(replace(case.sample, values="", aim="", sequence="")), n)
        for case in thinned
        for n in {step.extra_rows for step in steps(case)}
    }
    assert 5 * len(graphs) < 7 * 3600
    assert {(case.op, case.dtype) for case in thinned} == set(product(OPS, DTYPES))
    for op in OPS:
        views = {view for c in thinned if c.op == op for view in c.sample.layouts.values()}
        assert views >= {"offset", "sliced", "padded", "stepped", "transposed"}


def test_neurons_full_of_a_few_ops_keeps_every_kind_of_probe(monkeypatch):
    target = {"ops": ["all_reduce", "gated_rms_norm", "paged_attention"]}
    thinned = neuron_cases("trn2", offered_world_sizes=[1, 4, 16], **target)
    monkeypatch.setattr(sources, "graphs_per_op", lambda ops: 1 << 20)
    whole = neuron_cases("trn2", offered_world_sizes=[1, 4, 16], **target)
    assert {case.id for case in thinned} < {case.id for case in whole}

    def kinds(cases):
        return {
            (c.op, c.mode, 0 in c.sample.shape, repr(replace(c.sample, shape=(), params={})))
            for c in cases
        }

    assert kinds(thinned) == kinds(whole)
    assert {(c.op, c.dtype, c.world_size) for c in thinned} == {
        (c.op, c.dtype, c.world_size) for c in whole
    }


@pytest.mark.parametrize(
    ("arch", "chips", "sizes"),
    [("trn1", 1, {1, 2}), ("trn1", 4, {1, 2, 8}), ("inf2", 2, {1, 2, 4}), ("trn2", 1, {1, 4})],
)
def test_neuron_ranks_are_cores_in_the_numbers_that_its_collectives_allow(arch, chips, sizes):
    cases = neuron_cases(arch, devices=chips, ops=["all_reduce"])
    assert {case.world_size for case in cases} == sizes


@given(st.randoms(use_true_random=False))
def test_any_part_of_an_id_keeps_its_provider_in_the_plan(full, random):
    case_id = random.choice(full)
    start, stop = sorted(random.choices(range(len(case_id) + 1), k=2))
    assert may_match(["no/such/case", case_id[start:stop]], *case_id.split("/")[:2])


@pytest.mark.parametrize("keyword", ["_norm/torch", "/vllm/", "mine/float16", "quant/vllm"])
def test_a_keyword_with_a_slash_spares_the_planning_of_other_providers(keyword):
    assert not may_match([keyword], "group_quant", "torch")
