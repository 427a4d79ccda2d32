from pathlib import Path

import pytest


@pytest.fixture
def on_trn2(bench):
    bench.write("host/dev/neuron0", "")
    bench.write(
        "host/sys/devices/virtual/neuron_device/neuron0/info/architecture/instance_type", "Trn2"
    )

    def run(*words, **env):
        standin = ("--platform", "neuron", "--mount", Path(__file__).parent / "standins" / "neuron")
        env["BENCH_HOST_ROOT"] = str(bench.folder / "host")
        return bench.run(*standin, "--mode", "eager", "--dtype", "bf16", *words, env=env)

    return run


def test_native_ranks_each_take_a_core_and_give_it_back(on_trn2):
    sizes = ("--world-size", 1, "--world-size", 4)
    outcome = on_trn2("--op", "all_reduce", "--op", "group_quant", *sizes)
    assert outcome.code == 0, outcome.text
    results = outcome.results()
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
