"""A lab's own suites, and the bench inside a lab's own pytest."""

import json
import subprocess
import sys

import pytest

SUITES = {
    "good": ("def test_a(): pass\n@pytest.mark.skip\ndef test_b(): pass", ["", "test-skip"]),
    "wrong": ("def test_a(): assert 0", ["test-failure"]),
    "crashes": ("def test_a(): os.abort()", ["crash"]),
    "silent": ("def test_a(): os._exit(0)", ["no-report"]),
    "skips": ("def test_a(): pytest.skip()", ["test-skip", "nothing-ran"]),
    "quits": ("def test_a(): pass\ndef test_b(): pytest.exit('', 2)", ["", "crash"]),
}
ODD_COMMANDS = {
    "garbage": (["sh", "-c", 'echo "<testsuite" > "$0"', "{junit}"], ["no-report"]),
    "empty": (["sh", "-c", 'echo "<testsuites/>" > "$0"', "{junit}"], ["nothing-ran"]),
    "hangs": (["sh", "-c", "sleep 600", "{junit}"], ["hang"]),
}


def test_each_way_for_a_suite_to_go_wrong_is_red(lab, bench, check_junit):
    external = {name: {"command": words, "timeout": 1} for name, (words, _) in ODD_COMMANDS.items()}
    for name, (body, _) in SUITES.items():
        bench.write(f"test_{name}.py", f"import os, pytest\n{body}\n")
        command = "{python} -m pytest --junitxml={junit}"
        external[name] = {"command": command, "files": f"test_{name}.py"}
    lab.matrix(a={"external": external, "env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}})
    outcome = lab.run()
    assert outcome.code == 1, outcome.text
    kinds = {}
    for result in map(json.loads, (lab.out / "a/external.jsonl").read_text().splitlines()):
        kinds.setdefault(result["provider"], []).append(result["kind"])
    assert kinds == {name: expected for name, (_, expected) in (SUITES | ODD_COMMANDS).items()}
    assert "external/good/test_good::test_a[a]" in check_junit(lab.out)

    assert "rerun: bench run a --external wrong" in outcome.text
    assert bench.run("a", "--external", "wrong").code == 1
    assert bench.run("a", "--external", "good").code == 0


def test_a_command_that_is_not_there_is_infrastructure(lab, bench):
    lab.matrix(a={"external": {"typo": {"command": "no-such-pytest {junit}"}}})
    outcome = bench.run("a", "--external", "typo")
    assert (outcome.code, "cannot start no-such-pytest" in outcome.text) == (3, True)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], ["1 failed, 2 passed, 1 skipped", "tp1/2x7168-normal] _", "wrong-value"]),
        (["-k", "2x7168"], ["1 failed, 3 deselected", "local: 1 case on"]),
    ],
)
def test_each_case_is_a_pytest_item(bench, words, expected):
    bench.plugin(
        """
        from bench.testing import check

        @provider("all_reduce", name="mine")
        def mine(x, group):
            if x.shape == (8,):
                raise Unsupported("too small")
            return x + (x.shape == (2, 7168))

        test_mine = check(__file__, "mine", dtypes=["fp32"], modes=["eager"], world_sizes=[1])
        """,
        "test_kernel.py",
    )
    command = [sys.executable, "-m", "pytest", "-rN", *words]
    ran = subprocess.run(command, cwd=bench.folder, env=bench.env, capture_output=True, text=True)
    assert [text for text in expected if text not in ran.stdout] == [], ran.stdout


def test_a_provider_that_refuses_everything_fails_in_pytest(bench):
    bench.plugin('@provider("all_reduce", name="mine")\ndef mine(*_): raise Unsupported("no")')
    bench.write(
        "test_kernel.py",
        """
        from bench.testing import check
        test_mine = check("plugin.py", "mine", keyword="float32/eager/tp1/8-")
        """,
    )
    command = [sys.executable, "-m", "pytest"]
    ran = subprocess.run(command, cwd=bench.folder, env=bench.env, capture_output=True, text=True)
    assert ran.returncode == 1
    assert "the required provider mine ran no case: no" in ran.stdout
