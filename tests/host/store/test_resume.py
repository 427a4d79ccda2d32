"""A run is one thing, however often it is resumed."""

import json
import sys

import pytest

PLUGIN = """
def set_up():
    if os.path.exists("never"):
        import helper
    if os.path.exists("broken"):
        raise ImportError("the library is broken")

provider("all_reduce", name="mine", setup=set_up)(lambda x, group: x)
"""


@pytest.mark.slow
def test_resume_reruns_infrastructure_errors_but_only_with_the_same_code_and_stack(bench):
    plugin, broken = bench.plugin(PLUGIN), bench.write("broken", "")
    source = bench.write("library/kernels.py", "VERSION = 1")

    helper = bench.write("helper.py", "K = 2")

    def matrix(**env):
        target = {
            "platform": "cpu",
            "python": sys.executable,
            "env": {"API_KEY": "opensesame"} | env,
        }
        bench.write("matrix.yaml", json.dumps({"targets": {"a": target}}))

    def resume(**env):
        return bench("run", "--resume", "--out", first.out, env=env, out=first.out)

    matrix()
    words = ("--plugin", plugin, "--mount", "library", "--op", "all_reduce")
    first = bench.run("a", *words, "-k", "float32/eager/tp1/8-")
    stored = first.results("a")
    assert (first.code, sorted(r["kind"] for r in stored)) == (3, ["", "library"])
    broken.unlink()

    for path, named in (
        (plugin, "plug-in plugin.py"),
        (helper, "module helper.py"),
        (source, "working copy library"),
    ):
        text = path.read_text()
        path.write_text(f"{text}\n# edited")
        refused = resume()
        assert (refused.code, named in refused.text) == (2, True), refused.text
        path.write_text(text)
    matrix(API_KEY="another-key")
    assert "secret $API_KEY: changed" in resume().text
    matrix()
    assert "$NCCL_ALGO: none -> Tree" in resume(NCCL_ALGO="Tree").text
    assert first.results("a") == stored

    resumed = resume()
    assert resumed.code == 0, resumed.text
    assert [result["status"] for result in resumed.results("a")] == ["passed"] * 2
    assert "nothing to resume" in resume().text


def test_a_plug_in_that_is_edited_during_the_run_spoils_it(bench):
    plugin = bench.plugin(
        """
        @provider("all_reduce", name="mine")
        def mine(x, group):
            with open(__file__, "a") as file:
                file.write("# edited")
            return x
        """
    )
    outcome = bench.run("--plugin", plugin, "-k", "mine/float32/eager/tp1/8-")
    assert (outcome.code, "mixes two versions of code (plug-in" in outcome.text) == (3, True)
