"""`bench run` and `bench plan`, as a user calls them."""

import os
import pty
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

SMALL = ("--op", "all_reduce", "--mode", "eager", "--dtype", "float32")
FIELDS = "id target op provider dtype mode world_size seed seconds message kind departures status"


def test_a_green_run_reports_what_was_planned(bench, check_junit):
    words = ("--mode", "eager", "--op", "all_reduce", "--op", "rms_norm", "--op", "attention")
    outcome = bench.run(*words)
    assert outcome.code == 0, outcome.text
    planned = [line for line in bench("plan", *words).text.splitlines() if line[0] != "#"]
    assert sorted(result["id"] for result in outcome.results()) == sorted(planned)
    assert set(FIELDS.split()) <= outcome.results()[0].keys()
    assert len(check_junit(outcome.out)) == len(planned)
    assert len(list(outcome.out.glob("local/junit-*.xml"))) == 3
    assert outcome.environment()["canary"]["caught"]
    assert "\x1b" not in outcome.text


def test_a_wrong_answer_is_located_and_its_command_reruns_it(bench):
    plugin = bench.plugin(
        """
        @provider("all_reduce", name="mine")
        def last_columns(x, group):
            total = x.clone()
            dist.all_reduce(total, group=group)
            total[..., -4:] += group.rank()
            return total
        """,
        "my plug-in.py",
    )
    outcome = bench.run("--plugin", plugin, "--seed", 7, "-k", "mine/float16/eager/tp2/2x")
    assert outcome.code == 1
    (result,) = outcome.red()
    for part in (
        "rank 1:",
        "8 of 14336",
        "index [",
        "actual",
        "expected",
        "bound",
        "only rank 1",
        "only the last 4 columns",
    ):
        assert part in result["message"]
    again = bench.run(*shlex.split(result["rerun"])[2:])
    assert again.red()[0]["message"] == result["message"]


def test_repeat_gives_each_seed_its_own_name(bench, check_junit):
    outcome = bench.run(
        "--case", "all_reduce/torch/float16/eager/tp3/8-exact", "--repeat", 3, "--seed", 5
    )
    assert sorted(result["seed"] for result in outcome.results()) == [5, 6, 7]
    assert len(check_junit(outcome.out)) == 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--op", "all_redcue"], "did you mean 'all_reduce'"),
        (["--provider", "troch"], "did you mean 'torch'"),
        (["--dtype", "int8"], "unknown dtype"),
        (["-k", "nothing"], "matches no case"),
        (["--case", "all_reduce/torch/float16/eager/tp2/9x9-nromal"], "did you mean 'normal'"),
        (["--plugin", "absent.py"], "no such file"),
        (["--repeat", "0"], "--repeat"),
        (["gpu"], "matrix.yaml"),
        (["--suite", "full", "--suite=smoke"], "--suite takes one value"),
    ],
)
def test_bad_arguments_are_exit_2_and_leave_nothing(bench, words, message):
    outcome = bench("run", *words)
    assert (outcome.code, message in outcome.text) == (2, True), outcome.text
    assert not list(bench.folder.glob("runs/*"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('provider("all_reduce", name="torch")(print)', "plugin.py:4: duplicate provider"),
        ("def broken(:", "plugin.py:4: SyntaxError"),
        ('provider("all_reduce", "a", platforms=["cpuu"])(print)', "did you mean 'cpu'"),
        ("pass", "registers no provider"),
        ("os.abort()", "SIGABRT"),
    ],
)
def test_a_bad_plug_in_is_exit_2(bench, body, message):
    outcome = bench.run("--plugin", bench.plugin(body))
    assert (outcome.code, message in outcome.text) == (2, True), outcome.text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--provider", "aiter"], "required provider aiter ran no case: needs rocm"),
        (["--mode", "graph"], "no case ran"),
        (["--platform", "rocm"], "would use the CPU"),
    ],
)
def test_work_not_done_is_exit_3(bench, check_junit, words, message):
    outcome = bench.run("--op", "all_reduce", *words, env={"CUDA_VISIBLE_DEVICES": ""})
    assert outcome.code == 3
    assert message in outcome.junit_errors()[0]
    check_junit(outcome.out)


def test_refusing_every_case_of_an_op_is_not_a_pass(bench):
    plugin = bench.plugin(
        """
        provider("all_reduce", name="mine")(lambda x, group: x)

        @provider("all_gather", name="mine")
        def refuses(x, dim, group):
            raise Unsupported("not yet")
        """
    )
    outcome = bench.run(
        "--plugin", plugin, "--provider", "mine", "--mode", "eager", "--world-size", 1
    )
    assert outcome.code == 3
    assert "refused every case of all_gather" in outcome.junit_errors()[0]


def test_an_earlier_run_is_never_overwritten(bench):
    first = bench.run(*SMALL)
    stored = first.results()
    assert bench("run", *SMALL, "--out", first.out).code == 2
    assert first.results() == stored


def descendants(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [each for child in children for each in (child, *descendants(child))]


def is_running(pid):
    try:
        return " Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


@pytest.fixture
def stuck_run(bench):
    """A run that has finished one case and hangs in the next."""
    plugin = bench.plugin(
        """
        import pathlib

        @provider("all_reduce", name="mine")
        def hangs(x, group):
            if x.shape == (128, 8192):
                pathlib.Path("stuck").touch()
                time.sleep(600)
            return x
        """
    )
    with bench.start(
        "run", "--plugin", plugin, "-k", "mine/float16/eager/tp1", "--out", "out"
    ) as run:
        while not (bench.folder / "stuck").exists():
            assert run.poll() is None
            time.sleep(0.05)
        family = descendants(run.pid)
        yield run, family
        run.kill()
    deadline = time.monotonic() + 20
    while any(map(is_running, family)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, family))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_the_results_and_leaves_no_process(
    bench, stuck_run, check_junit, signal_number
):
    run, family = stuck_run
    run.send_signal(signal_number)
    assert run.wait(60) == 130
    assert not any(map(is_running, family))
    assert len(check_junit(bench.folder / "out")) == 2


def test_a_killed_supervisor_is_a_run_cut_short(bench, stuck_run):
    run, family = stuck_run
    os.kill(int(family[0]), signal.SIGKILL)
    assert run.wait(60) == 3
    assert "2 of 3 planned cases never reported" in run.stdout.read()


def test_a_terminal_gets_live_progress_and_a_table(bench):
    reader, writer = pty.openpty()
    command = [sys.executable, "-m", "bench", "run", *SMALL]
    env = bench.env | {"TERM": "xterm", "COLUMNS": "120"}
    subprocess.run(command, cwd=bench.folder, env=env, stdout=writer, check=True)
    screen = os.read(reader, 1 << 16).decode(errors="replace")
    assert "━" in screen
    assert "6 passed" in screen


@pytest.mark.slow
def test_planning_needs_no_torch(bench, root):
    bench.write("torch.py", "raise SystemExit('the host imported torch')")
    suites, ops = "full,models,explore", ["--op", "all_reduce", "--op", "paged_attention"]
    words = ["--suite", suites, "--draws", 2, "--model", "qwen3-next-80b-a3b", *ops]
    outcome = bench("plan", "rocm-mi300", *words, "--matrix", root / "matrix.yaml")
    assert outcome.code == 0, outcome.text[-500:]
    assert "\nall_reduce/aiter/float16/graph/tp2/2x7168-normal\n" in outcome.text
    assert "--device /dev/kfd" in outcome.text.splitlines()[-1]
    assert bench("plan", "rocm-mi300", "--matrix", root / "matrix.yaml").code == 0


def test_plan_refuses_what_run_would_and_takes_each_keyword(bench):
    ids = bench("plan", "-k", "tp1/8-exact", "-k", "silu_and_mul").text
    assert "all_reduce/torch/float16/eager/tp1/8-exact" in ids
    assert "silu_and_mul/torch/" in ids
    assert bench("plan", "--known-failures", "absent.yaml").code == 2
    bench.write("matrix.yaml", "targets:\n  local: {platform: cpu, base: b}\n")
    assert "'local' is a built-in name" in bench("plan", "local").text


def test_the_matrix_narrows_a_target(bench):
    target = "platform: cuda, base: b, ops: all_reduce, modes: [graph], providers: torch"
    bench.write("matrix.yaml", f"targets: {{a: {{{target}}}}}")
    ids = [line.split("/") for line in bench("plan", "a").text.splitlines() if "/tp" in line]
    assert {(op, name, mode) for op, name, _, mode, *_ in ids} == {("all_reduce", "torch", "graph")}


def test_parameters_that_differ_in_the_seventh_digit_are_two_cases(bench):
    plugin = bench.plugin(
        """
        from bench import Op, Sample

        class Copy(Op):
            name = "copy"
            upstream = lambda self: [Sample((8,), {"n": n}) for n in (1048577, 1048576)]
            expect = lambda self, problem: (problem.copied(problem.own("x")),)

        provider("copy", "mine", modes="eager")(lambda x, n: x + n % 2)
        """
    )
    outcome = bench.run("--plugin", plugin, "--op", "copy", "--dtype", "float32")
    statuses = {result["id"].rpartition("-")[2]: result["status"] for result in outcome.results()}
    assert statuses == {"n1048577": "failed", "n1048576": "passed"}


def test_a_reader_that_leaves_costs_neither_the_reports_nor_the_exit_code(bench):
    with bench.start("run", *SMALL, "--out", "out") as run:
        run.stdout.close()
    assert (run.returncode, (bench.folder / "out/report.html").exists()) == (0, True)
