import ast
import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from bench.repro import tensors

HELPER = """
import torch

def norm(x, weight, eps):
    if not x.is_contiguous():  # the bug
        x = x.as_strided(x.shape, torch.empty(x.shape).stride())
    h = x.float()
    return (h * torch.rsqrt(h.square().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)
"""
NORM = "rms_norm/mine/float16/eager/tp1/4x67-normal-eps1e-06"


def run_minimal(bundle, *folders):
    """With -S, which skips the file of an editable install, and away from the bundle's bench/."""
    alone = bundle.parent / "alone"
    shutil.rmtree(alone, ignore_errors=True)
    shutil.copytree(bundle, alone, ignore=shutil.ignore_patterns("bench"))
    packages = next(path for path in sys.path if path.endswith("site-packages"))
    env = {"PYTHONPATH": os.pathsep.join([*map(str, folders), packages]), "PATH": "/usr/bin:/bin"}
    command = [sys.executable, "-S", "-B", alone / "minimal.py"]
    return subprocess.run(command, cwd="/", env=env, capture_output=True, text=True, check=False)


def mend(file):
    file.write_text(re.sub(r"if .*:  # the bug", "if False:", file.read_text()))


def make_bundle(bench, run, *options):
    assert run.code == 1, run.text
    made = bench("repro", run.out, "--out", "bug", "--tries", 1, *options)
    assert made.code == 0, made.text
    (bundle,) = (bench.folder / "bug").iterdir()
    return bundle, made.text


def short_script(bundle):
    assert (bundle / "minimal.py").exists(), (bundle / "README.md").read_text()
    text = (bundle / "minimal.py").read_text()
    assert len(text.splitlines()) <= 60
    imports = [n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Import | ast.ImportFrom)]
    assert not any("bench" in ast.unparse(each) for each in imports)
    return text


@pytest.mark.slow
def test_a_helpers_fault_on_two_targets_gives_one_bundle_with_only_its_files(bench):
    bench.write("helper.py", HELPER)
    bench.write("other_helper.py", "")
    mine = """
        import helper
        provider("rms_norm", name="mine")(lambda x, weight, eps: helper.norm(x, weight, eps))
        """
    other = 'import other_helper\nprovider("all_reduce", name="other")(lambda x, group: x)'
    plugins = [bench.plugin(other, "other.py").name, bench.plugin(mine, "mine.py").name]
    defaults = {"platform": "cpu", "python": sys.executable, "plugins": plugins}
    bench.write("matrix.yaml", json.dumps({"defaults": defaults, "targets": {"a": {}, "b": {}}}))
    bundle, said = make_bundle(bench, bench.run("a", "b", "--case", f"{NORM}-x.padded"))

    assert "the same cause shows on b" in said
    assert "files of yours: plugins/mine.py, plugins/helper.py" in " ".join(said.split())
    assert sorted(path.name for path in (bundle / "plugins").iterdir()) == ["helper.py", "mine.py"]
    text, readme = short_script(bundle), (bundle / "README.md").read_text()
    assert "helper.norm(x, weight, 1e-06)" in text
    assert "stride=(4, 1)" in text and "offset=1027" in text
    assert "x / sqrt(mean(x * x) + eps) * weight" in readme
    assert re.search(r"x: float16 \[2, 1\]\n  \[\[.+\], \[.+\]\]", readme)
    assert re.search(r"\[1, 0\] +\S+, bound \S+ +\S+ +wrong", readme)
    assert tensors.load((bundle / "actual.safetensors").read_bytes())["rank0/output"].numel() == 2
    assert "output[1, 0] is" in (failed := run_minimal(bundle)).stdout and failed.returncode == 1
    mend(bundle / "plugins/helper.py")
    assert run_minimal(bundle).returncode == 0


@pytest.mark.rig
def test_a_built_in_adapter_gives_the_librarys_own_call(bench, root):
    standins = root / "tests/providers/standins"
    library = shutil.copytree(standins / "rocm", bench.folder / "library")
    kernel = library / "aiter/ops/activation.py"
    kernel.write_text(f"{kernel.read_text()}    if len(out) > 2:  # the bug\n        out[-1] = 0\n")
    case = "silu_and_mul/aiter/float16/eager/tp1/83x512-normal"
    run = bench.run("--plugin", standins / "as_gfx942.py", "--mount", "library", "--case", case)
    bundle, _ = make_bundle(bench, run)
    assert "your copy of `library` on `PYTHONPATH`" in (bundle / "README.md").read_text()
    assert "aiter.ops.activation.silu_and_mul(t1, x)" in short_script(bundle)
    assert run_minimal(bundle, library).returncode == 1
    assert run_minimal(bundle).returncode == 2
    mend(kernel)
    assert run_minimal(bundle, library).returncode == 0

    library.rename(bench.folder / "moved")
    lost = bench("repro", run.out, "--out", "again")
    assert lost.code == 2 and "name it with --mount" in lost.text
    mended = bench("repro", run.out, "--out", "again", "--mount", "moved", "--tries", 1)
    assert mended.code == 1 and "the last try was passed" in mended.text


SUM = """
@provider("all_reduce", name="mine")
def reduce(x, group):
    total = x.clone()
    dist.all_reduce(total, group=group)
    if {}:  # the bug
        {}
    return total
"""
ON_TWO_RANKS = "all_reduce/mine/float32/eager/tp2/2x64-normal"
TOP_K = """
@provider("topk_softmax", name="mine")
def route(logits, k, renormalize):
    weights, ids = logits.float().softmax(-1).topk(k)
    weights = weights / weights.sum(-1, keepdim=True) if renormalize else weights
    if {}:  # the bug
        {}
    return weights, ids.int()
"""
ROUTING = "topk_softmax/mine/float32/eager/tp1/4x8-normal-k2-renormalize1"
QUANTISER = """
@provider("token_quant", name="mine")
def quantise(x):
    scales = x.float().abs().amax(-1, keepdim=True).clamp_min(1e-10) / 448
    codes = (x.float() / scales).clamp(-448, 448)
    if {}:  # the bug
        {}
    return codes.to(torch.float8_e4m3fn), scales
"""
INTO_OUT = """
@provider("silu_and_mul", name="mine", out=True)
def gate(x, out):
    gate, up = x.float().chunk(2, -1)
    out.copy_(torch.nn.functional.silu(gate) * up)
    if {}:  # the bug
        {}
"""
FAULTS = {
    "strided out": (
        INTO_OUT,
        "not out.is_contiguous()",
        "out[-1] += 1",
        "silu_and_mul/mine/float16/eager/tp1/4x64-normal-out.padded",
        "output[",
    ),
    "one rank": (SUM, "group.rank() == 1", "total += 1", ON_TWO_RANKS, "output["),
    "crash": (SUM, "group.rank() == 1", "os.abort()", ON_TWO_RANKS, "SIGABRT"),
    "exception": (SUM, "True", "raise ValueError('no room')", ON_TWO_RANKS, "no room"),
    "changed input": (SUM, "True", "x.zero_()", ON_TWO_RANKS, "x["),
    "stray write": (
        SUM,
        "True",
        "x.as_strided((1,), (1,), x.storage_offset() + x.numel()).zero_()",
        ON_TWO_RANKS,
        "outside x",
    ),
    "dtype": (SUM, "True", "total = total.double()", ON_TWO_RANKS, "float64"),
    "unwritten": (SUM, "True", "total = torch.empty_like(x)", ON_TWO_RANKS, "output["),
    "compiled": (
        SUM,
        "torch.compiler.is_compiling()",
        "total = total + 1",
        ON_TWO_RANKS.replace("eager/tp2", "compile/tp1"),
        "output[",
    ),
    "choice": (TOP_K, "True", "ids = (ids + 1) % logits.shape[-1]", ROUTING, "a wrong choice"),
    "weights of a choice": (TOP_K, "True", "weights = weights / 2", ROUTING, "weights["),
    "FP8 codes": (
        QUANTISER,
        "True",
        "codes = codes / 2",
        "token_quant/mine/float16/eager/tp1/4x64-normal",
        "is",
    ),
}


@pytest.mark.rig
@pytest.mark.parametrize("fault", FAULTS)
def test_a_plugins_own_fault_is_shown_until_it_is_mended(bench, fault):
    source, when, act, case, printed = FAULTS[fault]
    plugin = bench.plugin(source.format(when, act))
    bundle, _ = make_bundle(bench, bench.run("--plugin", plugin, "--case", case), "--budget", 2)
    assert "kernel(" in short_script(bundle)
    failed = run_minimal(bundle)
    assert (failed.returncode, printed in failed.stdout + failed.stderr) == (1, True), failed
    mend(bundle / "plugins/plugin.py")
    assert (mended := run_minimal(bundle)).returncode == 0, mended


def test_another_violation_is_shown_and_only_real_settings_are_set(bench):
    # A NaN that is negated is a write to the bench, and still a NaN to a script.
    stray = "total += 1; x.as_strided((1,), (1,), x.storage_offset() + x.numel()).neg_()"
    plugin = bench.plugin(SUM.format("True", stray))
    settings = {f"VLLM_SWITCH_NUMBER_{number}": "1" for number in range(8)}
    of_an_image = {"NVIDIA_REQUIRE_CUDA": "cuda>=13.0", "NCCL_VERSION": "2.28.3-1"}
    case = ("--case", "all_reduce/mine/float32/eager/tp1/8-normal")
    run = bench.run("--plugin", plugin, *case, env=settings | of_an_image)
    assert run.red()[0]["kinds"] == ["out-of-bounds", "wrong-value"]
    bundle, _ = make_bundle(bench, run, "--budget", 0)
    text = short_script(bundle)
    assert text.startswith('"""all_reduce: wrong-value.')
    assert {name for name in settings | of_an_image if name in text} == set(settings)
    assert max(map(len, text.splitlines())) <= 120
    assert "output[0] is" in (failed := run_minimal(bundle)).stdout and failed.returncode == 1
    mend(bundle / "plugins/plugin.py")
    assert run_minimal(bundle).returncode == 0


@pytest.mark.rig
def test_a_script_that_does_not_fail_alike_is_left_out(bench):
    in_the_bench = "'bench.runner' in __import__('sys').modules"
    plugin = bench.plugin(SUM.format(in_the_bench, "total += 1"))
    bundle, _ = make_bundle(bench, bench.run("--plugin", plugin, "--case", ON_TWO_RANKS))
    assert not (bundle / "minimal.py").exists()
    assert "did not fail alike: it exited with 0" in (bundle / "README.md").read_text()
