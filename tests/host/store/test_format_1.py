"""What the first release stored, written here by that release's own code."""

import json
import shutil
import subprocess
import sys

import pytest

RELEASE = "5897eb0"
PLUGIN = """
from bench import Op, Sample

class Scale(Op):
    name = "scale"
    upstream = lambda self: [Sample((4, 8), {"alpha": 1 / 3})]
    expect = lambda self, problem: (problem.copied(problem.own("x")),)

provider("scale", "mine", modes="eager")(lambda x, alpha: x + 1)
provider("all_reduce", "mine", modes="eager")(lambda x, group: x + (x.ndim == 1))
"""
KNOWN = """
known_failures:
  - {case: all_reduce/mine/*/8-exact, kind: wrong-value, reason: LAB-1, expires: 2999-01-01}
"""


@pytest.fixture
def release(bench, root, missing):
    archive = subprocess.run(
        ["git", "-C", root, "archive", RELEASE], capture_output=True, check=False
    )
    if archive.returncode:
        missing(f"the commit {RELEASE} in this clone")
    (folder := bench.folder / "release").mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.mark.slow
def test_its_runs_bundles_matrix_and_known_failures_still_work(bench, release):
    assert bench("plan", "xla-cpu", "--matrix", release / "matrix.yaml").code == 0
    bench.plugin(PLUGIN)
    bench.write("known.yaml", KNOWN)
    target = {"platform": "cpu", "python": sys.executable, "known_failures": "known.yaml"}
    target |= {"plugins": ["plugin.py"], "env": {"NCCL_DEBUG": "WARN", "LAB_RC": "rc2-of-may"}}
    bench.write("matrix.yaml", json.dumps({"targets": {"a": target}}))
    words, as_released = ("a", "-k", "mine/float32/eager/tp1"), {"PYTHONPATH": str(release)}
    old = bench.run(*words, env=as_released)
    assert (old.code, old.environment("a")["format_version"]) == (1, 1), old.text
    (red,) = old.red("a")
    assert red["id"].endswith("alpha0.333333")
    assert (
        bench(
            "repro", old.out, "--case", red["id"], "--out", "old", "--budget", 0, env=as_released
        ).code
        == 0
    )
    before = shutil.copytree(old.out, bench.folder / "before")

    reported = bench("report", old.out)
    assert (reported.code, "2 passed, 1 failed, 1 xfailed" in reported.text) == (1, True)
    for name in ("results.jsonl", "environment.json", "junit-float32.xml"):
        assert (old.out / "a" / name).read_bytes() == (before / "a" / name).read_bytes()
    assert bench("report", old.out, "--out", "copy").code == bench("report", "copy").code == 1

    new = bench.run(*words)
    assert "2 passed, 1 failed, 1 xfailed" in new.text
    assert bench("diff", old.out, new.out).text == "no regression; 4 cases in both runs\n"
    again = bench.run("--failed-from", old.out)
    assert (again.code, [r["op"] for r in again.results("a")]) == (1, ["scale"]), again.text
    drafted = bench.write("drafted.yaml", bench("known", old.out).text)
    assert bench("report", old.out, "--known-failures", drafted).code == 0

    made = bench("repro", old.out, "--case", red["id"], "--out", "new", "--budget", 0)
    assert made.code == 0, made.text
    for bundle in ("old", "new"):
        script = [sys.executable, bench.folder / bundle / "repro.py"]
        assert subprocess.run(script, env=bench.env, check=False).returncode == 1
