"""vLLM's own tests of three kernels beside the bench at the same shapes, in cases per second.

usage: python -m benchmarks.vllm_tests VLLM_SOURCE OUT [--count 12] [--seed 0] [--rounds 1]

Each side is one whole process that starts with empty compile caches; further rounds keep them.
This module is also the pytest plug-in that draws the sample of vLLM's parametrisations.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent


class Call(NamedTuple):
    op: str
    provider: str
    shape: tuple[int, ...]
    params: tuple[str, ...] = ()


def block_matmul(test: dict[str, Any]) -> Call:
    return Call("block_scaled_matmul", "vllm.triton", (test["M"], test["K"], test["N"]))


def attention(test: dict[str, Any]) -> Call | None:
    if test["q_dtype"]:  # FP8 queries are outside the op's contract.
        return None
    (heads, key_heads), (queries, keys) = test["num_heads"], zip(*test["seq_lens"], strict=True)
    params = {"group": heads // key_heads, "block": test["block_size"], "pool": test["num_blocks"]}
    params |= {"window": test["sliding_window"], "soft_cap": test["soft_cap"]}
    given = tuple(f"{name}={value:g}" for name, value in params.items() if value)
    if max(queries) > 1:
        shape = (sum(queries), len(keys), sum(keys) - sum(queries), key_heads, test["head_size"])
        return Call("attention", "vllm.triton", shape, (*given, "paged=1", "batch=mixed"))
    provider = "vllm.triton_split" if test["seq_threshold_3D"] else "vllm.triton"
    shape = (len(keys), max(keys), key_heads, test["head_size"])
    return Call("paged_attention", provider, shape, given)


def fused_moe(test: dict[str, Any]) -> Call | None:
    if test["use_td"]:  # vLLM skips these before Blackwell.
        return None
    local = test["e"] // test["ep_size"]
    params = (f"k={test['topk']}", f"remote={test['e'] - local}")
    return Call("fused_moe", "vllm.triton", (test["m"], local, test["k"], test["n"]), params)


TESTS = {
    "quantization/test_block_fp8.py::test_w8a8_block_fp8_matmul": block_matmul,
    "attention/test_triton_unified_attention.py::test_triton_unified_attn": attention,
    "moe/test_moe.py::test_fused_moe": fused_moe,
}


def pytest_collection_modifyitems(items: list[Any]) -> None:
    """Keeps a sample of each test, no two of which are the same call, and notes those calls."""
    count, seed, file = json.loads(os.environ["VLLM_TESTS_SAMPLE"])
    sample = []
    for test, call_of in TESTS.items():
        own = [item for item in items if item.originalname == test.partition("::")[2]]
        random.Random(seed).shuffle(own)
        distinct = {call: item for item in own if (call := call_of(item.callspec.params))}
        sample += [(item, call_of.__name__, call) for call, item in distinct.items()][:count]
    items[:] = [item for item, _, _ in sample]
    Path(file).write_text(json.dumps([(item.name, *rest) for item, *rest in sample]))


def case_id(call: Call) -> str:
    """As `bench run --shape` makes it, with normal values."""
    from bench.model.cases import Case
    from bench.model.job import Job
    from bench.ops import OPS
    from bench.planning import shapes

    job = Job(ops=[call.op], shape="x".join(map(str, call.shape)), params=list(call.params))
    return Case(
        call.op, call.provider, *next(shapes.cells(job, OPS[call.op], ["bfloat16"], [1]))
    ).id


def timed(arguments: list[str], cwd: Path, env: dict[str, str]) -> float:
    began = time.perf_counter()
    ended = subprocess.run(
        [sys.executable, "-m", *arguments], cwd=cwd, env=env, capture_output=True
    )
    if ended.returncode:
        said = (ended.stdout + ended.stderr).decode()[-3000:]
        print(f"{arguments[0]} ended with exit {ended.returncode}:\n{said}", file=sys.stderr)
    return time.perf_counter() - began


def one_round(options: argparse.Namespace, folder: Path, out: Path) -> None:
    from junitparser import JUnitXml

    from benchmarks.caches import with_caches_in

    listing, junit = out / "sample.json", out / "junit.xml"
    env = with_caches_in(folder / "pytest")
    env["VLLM_TESTS_SAMPLE"] = json.dumps([options.count, options.seed, str(listing)])
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(ROOT)]))
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    tests = [f"tests/kernels/{test}" for test in TESTS]
    arguments = ["pytest", "-q", "--tb=short", "-p", "benchmarks.vllm_tests", f"--junitxml={junit}"]
    whole = {"pytest": timed([*arguments, *tests], options.source, env)}
    sample = json.loads(listing.read_text()) if listing.exists() else []
    if not sample:
        sys.exit("pytest collected none of the tests")
    ids = {name: case_id(Call(*call)) for name, _, call in sample}
    arguments = ["bench", "run", f"--out={out / 'run'}", *(f"--case={i}" for i in ids.values())]
    whole["bench"] = timed(arguments, ROOT, with_caches_in(folder / "bench"))

    # A test or a case that did not pass costs its side the time, and does not count.
    theirs = {t.name: t.time for suite in JUnitXml.fromfile(junit) for t in suite if t.is_passed}
    results = map(json.loads, (out / "run" / "local" / "results.jsonl").read_text().splitlines())
    ours = {each["id"]: each["seconds"] for each in results if each["status"] == "passed"}
    seconds = defaultdict(list)
    for name, family, _ in sample:
        for side, taken in (("pytest", theirs.get(name)), ("bench", ours.get(ids[name]))):
            seconds[family, side] += [] if taken is None else [taken]
    rates = {}
    for side, total in whole.items():
        own = {family: times for (family, each), times in seconds.items() if each == side and times}
        rates[side] = (passed := sum(map(len, own.values()))) / total
        print(
            f"{side}: {passed} of {len(sample)} passed in {total:.1f} s, {rates[side]:.2f} a second"
        )
        for family, times in own.items():
            print(f"  {family}: {sum(times):.1f} s in all, median {statistics.median(times):.3f} s")
    if rates["pytest"]:
        print(f"the bench has {rates['bench'] / rates['pytest']:.2f}x the cases per second\n")


def main() -> None:
    from bench import registry

    parser = argparse.ArgumentParser("python -m benchmarks.vllm_tests")
    parser.add_argument("source", type=Path, help="vLLM's sdist, unpacked, without its vllm/.")
    parser.add_argument("out", type=Path, help="A new folder for each round's results.")
    parser.add_argument("--count", type=int, default=12, help="Of each of the three tests.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    if (options.source / "vllm").exists():
        sys.exit(f"{options.source / 'vllm'} would hide the installed vLLM; remove it")
    registry.load()
    with tempfile.TemporaryDirectory() as folder:
        for number in range(options.rounds):
            (out := options.out.resolve() / str(number)).mkdir(parents=True)
            one_round(options, Path(folder), out)


if __name__ == "__main__":
    main()
