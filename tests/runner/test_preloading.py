"""A provider's slow imports are made once, unless a fork could not use them."""

import pytest

PLUGIN = """
@provider("rms_norm", "mine", modes="eager", preload="slow_library")
def dies(x, weight, eps):
    import slow_library
    os._exit(7)
"""
LIBRARY = """
import os, threading, time, torch
with open("imports", "a") as file:
    file.write("x")
"""
CASE = "rms_norm/mine/float32/eager/tp1/2x64-normal-eps1e-06"
STARTS = 3


@pytest.mark.parametrize(
    ("effect", "imports"),
    [
        ("os.environ['ITS_OWN'] = '1'", 1),
        ("threading.Thread(target=time.sleep, args=[60], daemon=True).start()", 1 + STARTS),
        ("torch.cos = torch.sin", 1 + STARTS),
        ("os._exit(7)", 1 + STARTS),
    ],
)
def test_new_ranks_inherit_only_a_harmless_import(bench, effect, imports):
    (library := bench.folder / "library").mkdir()
    (library / "slow_library.py").write_text(LIBRARY + effect)
    words = ["--plugin", bench.plugin(PLUGIN), "--mount", library, "--case", CASE]
    outcome = bench.run(*words, "--repeat", STARTS, "--jobs", 1)
    assert [result["kind"] for result in outcome.results()] == ["crash"] * STARTS, outcome.text
    assert (bench.folder / "imports").read_text() == "x" * imports
