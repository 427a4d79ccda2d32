"""Time to a verdict, beside the peers, in whole-process seconds.

usage: python benchmarks/verdict.py [peer] [per-case] [overheads] [container] [edit]

Needs the `local` extra and expecttest; `container` and `edit` need what `bench run cpu` needs.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from stopwatch import ALL_REDUCE, BENCH, ROOT, measure, run, side_by_side

CRASHING = """
import os
from bench import provider
provider("all_reduce", name="crashing")(lambda x, group: os._exit(1))
"""
WITH_A_HELPER = """
from bench import provider
from kernel import silu_and_mul
provider("silu_and_mul", name="mine")(silu_and_mul)
"""
KERNEL = """
def silu_and_mul(x):
    gate, up = x.float().chunk(2, dim=-1)
    return (gate * gate.sigmoid() * up).to(x.dtype)
"""


def peer():
    script = [sys.executable, ROOT / "benchmarks" / "continuous_peer.py"]
    for count in ("1", "2000"):
        ours, theirs = side_by_side(
            lambda count=count: run(*ALL_REDUCE, "--repeat", count),
            lambda count=count: measure(script, CASES=count),
        )
        print(f"{count} cases: bench {ours:.2f} s, peer {theirs:.2f} s: {theirs / ours:.1f}x")


def per_case():
    selection = ["--suite", "upstream", "--mode", "eager", "--provider", "torch"]
    listing = subprocess.check_output([*BENCH, "plan", *selection], cwd=ROOT, text=True)
    cases = [line for line in listing.splitlines() if not line.startswith("#")]
    runner = [sys.executable, "-m", "bench.runner", "--case"]
    ours, theirs = run(*selection).seconds, sum(measure([*runner, c]).seconds for c in cases)
    print(f"{len(cases)} cases: {ours:.1f} s, a process each {theirs:.0f} s: {theirs / ours:.0f}x")


def overheads():
    print(f"--help: {side_by_side(lambda: measure([*BENCH, '--help']))[0]:.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        plugin = Path(folder, "crashing.py")
        plugin.write_text(CRASHING)
        case = ["--plugin", plugin, "--case", ALL_REDUCE[1].replace("torch", "crashing")]
        once, often = side_by_side(
            lambda: run(*case, code=1), lambda: run(*case, "--repeat", "21", code=1)
        )
    print(f"a crash, and two new ranks: {(often - once) / 20:.2f} s")


def container():
    target = ["cpu", "--matrix", ROOT / "matrix.yaml", *ALL_REDUCE]
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "bench", Path(folder, "bench"))
        shutil.copytree(ROOT / "images", Path(folder, "images"))

        def after_an_edit():
            Path(folder, "bench", "edit.py").write_text(f"# {time.time()}\n")
            return run(*target, cwd=folder)

        run(*target)
        outside, inside, edited = side_by_side(
            lambda: run(*ALL_REDUCE), lambda: run(*target), after_an_edit
        )
    print(f"outside {outside:.1f} s, in the image {inside:.1f} s, after an edit {edited:.1f} s")


def edit():
    """A kernel author's loop: each run follows an edit to a file that the plug-in imports."""
    with tempfile.TemporaryDirectory() as folder:
        plugin = Path(folder, "mine.py")
        plugin.write_text(WITH_A_HELPER)
        case = ["--plugin", plugin, "--case", "silu_and_mul/mine/float16/eager/tp1/83x1024-normal"]
        target = ["cpu", "--matrix", ROOT / "matrix.yaml"]

        def after_an_edit(*where):
            Path(folder, "kernel.py").write_text(f"{KERNEL}# {time.time()}\n")
            return run(*where, *case)

        after_an_edit(*target)
        outside, inside = side_by_side(after_an_edit, lambda: after_an_edit(*target))
    print(f"an edit to a verdict: {outside:.1f} s, and {inside - outside:.1f} s more in the image")


PARTS = {
    part.__name__.replace("_", "-"): part for part in (peer, per_case, overheads, container, edit)
}
for name in sys.argv[1:] or PARTS:
    PARTS[name]()
