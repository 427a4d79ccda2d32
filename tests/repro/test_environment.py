import subprocess
import sys

import pytest


@pytest.mark.rig
def test_a_providers_env_holds_in_a_repro_and_in_its_bundle(bench):
    plugin = bench.plugin(
        """
        @provider("all_reduce", "mine", env={"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"})
        def wrong_with_threads(x, group):
            return x + (torch.get_num_threads() == 2)
        """
    )
    run = bench.run("--plugin", plugin, "--case", "all_reduce/mine/float16/eager/tp1/8-exact")
    repro = bench("repro", run.out, "--out", "bug")
    assert (run.code, repro.code) == (1, 0), repro.text
    (script,) = (bench.folder / "bug").glob("*/repro.py")
    replay = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (replay.returncode, "wrong-value" in replay.stdout) == (1, True), replay.stderr
