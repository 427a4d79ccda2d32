import os
import subprocess
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bench.inputs.placement import Copied, Placed
from bench.platforms.neuron import NeuronXla

FULL_ON_ONE = ("--suite", "full", "--world-size", 1)


@pytest.fixture
def on_trn2(bench):
    bench.write("host/dev/neuron0", "")
    bench.write(
        "host/sys/devices/virtual/neuron_device/neuron0/info/architecture/instance_type", "Trn2"
    )

    def run(*words, mode="eager", **env):
        standin = ("--platform", "neuron", "--mount", Path(__file__).parent / "standins" / "neuron")
        env["BENCH_HOST_ROOT"] = str(bench.folder / "host")
        return bench.run(*standin, "--mode", mode, "--dtype", "bf16", *words, env=env)

    return run


def test_native_ranks_each_take_a_core_and_give_it_back(on_trn2):
    sizes = ("--world-size", 1, "--world-size", 4)
    outcome = on_trn2("--op", "all_reduce", "--op", "group_quant", *sizes)
    assert (outcome.code, "nothing served --op group_quant" in outcome.text) == (3, True)
    results = outcome.results()
    assert {r["status"] for r in results if r["op"] == "all_reduce"} == {"passed"}
    assert {r["world_size"] for r in results if r["status"] == "passed"} == {1, 4}
    assert {r["message"] for r in results if r["op"] == "group_quant"} == {"trn2 has no FP8 (e4m3)"}


def test_an_op_that_fell_back_to_the_cpu_is_an_infrastructure_error(on_trn2):
    outcome = on_trn2("-k", "all_reduce/torch/bfloat16/eager/tp1/8-", FALLS_BACK="aten::add")
    assert outcome.code == 3
    assert "aten::add ran on the CPU" in outcome.junit_errors()[0]


def test_more_ranks_than_cores_is_refused(on_trn2):
    outcome = on_trn2("--op", "all_reduce", "--world-size", 8)
    assert outcome.code == 3
    assert "8 devices are needed" in outcome.text


@pytest.mark.slow
def test_plug_ins_skip_where_ranks_are_threads(bench, vendor_python):
    plugin = bench.plugin('provider("all_reduce", name="mine")(lambda x, group: x)')
    xla = ("--python", vendor_python("xla-cpu"), "--platform", "xla-cpu")
    outcome = bench.run(*xla, "--plugin", plugin, "-k", "float32/eager/tp2/8-exact")
    assert outcome.code == 0, outcome.text
    statuses = {r["provider"]: (r["status"], "threads" in r["message"]) for r in outcome.results()}
    assert statuses == {
        "torch": ("passed", False),
        "xla": ("passed", False),
        "mine": ("skipped", True),
    }


@given(st.lists(st.integers(2, 4), min_size=1, max_size=4), st.sampled_from(sorted(Copied.LAYOUTS)))
def test_a_copied_argument_has_the_strides_of_a_placed_one(shape, layout):
    values = torch.randn(shape)
    values = values[:1].expand(shape) if layout == "broadcast" else values
    copied, placed = (kind(tuple(shape), values.dtype, layout, "cpu") for kind in (Copied, Placed))
    copied.write_amid_poison(values, 7.0)
    assert torch.equal(copied.tensor, values)
    assert copied.tensor.stride() == placed.tensor.stride()
    assert copied.damage(values, in_place=False) is None
    copied.tensor[0] += 1
    assert copied.damage(values, in_place=False) == "input"
    assert copied.damage(values, in_place=True) is None
    assert copied.changed(values)


def test_a_copied_argument_tells_a_stray_write_from_another_nan():
    copied, values = Copied((2, 2), torch.float32, "sliced", "cpu"), torch.full((2, 2), torch.nan)
    copied.write_amid_poison(values, 7.0)
    copied.tensor.neg_()
    assert copied.damage(values, in_place=False) is None
    copied.tensor.as_strided((1,), (1,), 0).zero_()
    assert (copied.damage(values, in_place=False), copied.changed(values)) == (
        "surroundings",
        False,
    )


def test_on_neuron_a_layout_case_gets_its_layout_or_is_skipped(on_trn2, bench):
    plugin = bench.plugin(
        """
        @provider("all_reduce", name="dense_only")
        def dense_only(x, group):
            return x + (not x.is_contiguous() or x.storage_offset() > 0)
        """
    )
    outcome = on_trn2("--plugin", plugin, "--provider", "dense_only", *FULL_ON_ONE, "-k", "-x.")
    statuses = {(r["id"].split("-x.")[1].split("-")[0], r["status"]) for r in outcome.results()}
    skipped = {"singleton", "far"}
    assert statuses == {
        *((layout, "skipped") for layout in skipped),
        *((layout, "failed") for layout in Copied.LAYOUTS - {"dense"}),
    }


def test_dynamic_shapes_are_skipped_on_neuron(on_trn2):
    results = on_trn2("--op", "silu_and_mul", "--mode", "opcheck", mode="compile-dynamic").results()
    assert {(r["status"], r["kind"]) for r in results} == {("skipped", "platform")}


def test_xla_gets_a_view_as_part_of_the_graph(vendor_python, root):
    script = """if True:
        import torch, torch_xla
        from bench.inputs.placement import Copied
        for layout, node in (("sliced", "select"), ("transposed", "permute")):
            argument, values = Copied((3, 4), torch.float32, layout, "xla"), torch.randn(3, 4)
            argument.write(values)
            assert node in torch_xla._XLAC._get_xla_tensors_text([argument.tensor])
            assert torch.equal(argument.tensor.cpu(), values)
            argument.tensor.add_(1)
            assert argument.damage(values, in_place=False) == "input"
    """
    env = os.environ | {"PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1"}
    subprocess.run([vendor_python("xla-cpu"), "-c", script], cwd=root, env=env, check=True)


def test_a_killed_compilers_lock_and_failure_are_cleared(bench, monkeypatch):
    monkeypatch.setenv("BENCH_COMPILE_CACHE", str(bench.folder))
    names = ("done/model.neff", "done/model.done", "cut/model.hlo_module.pb.lock", "cut/model.log")
    paths = [bench.write(f"neuron/neuronxcc-2/{name}", "x") for name in names]
    NeuronXla().clear_stale_locks()
    assert [path.exists() for path in paths] == [True, True, False, False]
