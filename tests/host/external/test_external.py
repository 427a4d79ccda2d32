"""A lab's own suites, and the bench inside a lab's own pytest."""

import json
import subprocess
import sys

import pytest

from bench.host.external.dialects import read_report

SUITES = {
    "good": ("def test_a(): pass\n@pytest.mark.skip\ndef test_b(): pass", ["", "test-skip"]),
    "wrong": ("def test_a(): assert 0", ["test-failure"]),
    "crashes": ("def test_a(): os.abort()", ["crash"]),
    "silent": ("def test_a(): os._exit(0)", ["no-report"]),
    "skips": ("def test_a(): pytest.skip()", ["test-skip", "nothing-ran"]),
    "uncollected": ("import absent_module", ["test-error", "stopped-early"]),
    "leaves": ("def test_a(): pass\ndef test_b(): pytest.exit('', 0)", ["", "stopped-early"]),
    "quits": ("def test_a(): pass\ndef test_b(): pytest.exit('', 2)", ["", "crash"]),
}
ODD_COMMANDS = {
    "garbage": (["sh", "-c", 'echo "<testsuite" > "$0"', "{junit}"], ["no-report"]),
    "empty": (["sh", "-c", 'echo "<testsuites/>" > "$0"', "{junit}"], ["nothing-ran"]),
    "hangs": (["sh", "-c", "sleep 600", "{junit}"], ["hang"]),
}


@pytest.mark.slow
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


def test_a_listed_failure_does_not_excuse_the_tests_that_it_kept_from_running(lab, bench):
    bench.write("test_it.py", "def test_a(): assert 0\ndef test_b(): assert 0")
    entry = {"case": "external/ours/*", "kind": "test-failure", "reason": "LAB-1"}
    known = bench.write("known.yaml", json.dumps({"known_failures": [entry]}))
    suite = {"command": "{python} -m pytest -xq --junitxml={junit}", "files": "test_it.py"}
    lab.matrix(a={"external": {"ours": suite}, "env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}})
    outcome = bench.run("a", "--external", "ours", "--known-failures", known)
    assert (outcome.code, "stopping after 1 failures" in outcome.text) == (1, True), outcome.text


@pytest.mark.parametrize(
    ("case", "status"),
    [
        ('status="run" result="completed" time="1,200.5"/>', "passed"),
        ('status="notrun" result="suppressed"/>', "skipped"),
        ('status="run" result="skipped"/>', "skipped"),
        ('status="disabled" time="soon"/>', "skipped"),
        ('status="fail"/>', "failed"),
        ('status="Timeout"/>', "error"),
        ('status="run"><skipped/><failure/></testcase>', "failed"),
    ],
)
def test_a_test_passes_only_if_its_report_says_so(case, status):
    xml = f'<testsuite xmlns="urn:x"><testsuite><testcase name="t" {case}</testsuite></testsuite>'
    assert [test.status for test in read_report("s", xml.encode(), str).tests] == [status]


@pytest.mark.parametrize(
    "suite", ['<testsuite><error message="no device"/>', '<testsuite errors="1">']
)
def test_an_error_of_the_whole_suite_is_seen(suite):
    report = read_report("s", f'{suite}<testcase name="t"/></testsuite>'.encode(), str)
    assert report.suite_error


@pytest.mark.parametrize("encoding", ["martian", "shift_jis"])
def test_a_report_in_an_encoding_that_cannot_be_read_is_no_report(encoding):
    xml = f'<?xml version="1.0" encoding="{encoding}"?><testsuite/>'.encode()
    assert "cannot be read" in read_report("s", xml, str).unreadable


def test_a_suite_that_is_stopped_or_cannot_start_leaves_a_log_and_names_it(lab, bench, wait_until):
    missing = {"command": "{python} -m no_such_pytest {junit}"}
    slow = {"command": ["sh", "-c", "echo so far; sleep 600", "{junit}"]}
    lab.matrix(a={"external": {"missing": missing, "slow": slow}})
    logs = lab.out / "a/external"
    with bench.start(
        "nightly", "--external", "missing", "--external", "slow", "--out", lab.out
    ) as night:
        wait_until((logs / "slow.log").exists)
        night.terminate()
        text = night.communicate()[0]
    assert (logs / "slow.log").read_text() == "so far\n"
    assert f"never reported; its output so far is in {logs}/slow.log" in text
    assert f"No module named no_such_pytest); its output is in {logs}/missing.log" in text


def test_a_command_that_is_not_there_is_infrastructure(lab, bench):
    lab.matrix(a={"external": {"typo": {"command": "no-such-pytest {junit}"}}})
    outcome = bench.run("a", "--external", "typo")
    assert (outcome.code, "cannot start no-such-pytest" in outcome.text) == (3, True)


@pytest.mark.slow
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


@pytest.mark.slow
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
