"""`--debug`, driven through a terminal as a user would, and `-v`."""

import shutil
import sys
import termios
import time

import pytest

STOPS = """
@provider("all_reduce", name="mine", **OPTIONS)
def all_reduce(x, group):
    rank, out = dist.get_rank(), x.clone()
    print("hello from", rank)
    breakpoint()
    out = out.contiguous()
    dist.all_reduce(out, group=group)
    return out
"""


def stopping(bench, ranks, options="{}"):
    plugin = bench.plugin(f"OPTIONS = {options}\n{STOPS}")
    return ["--plugin", plugin, "--case", f"all_reduce/mine/float32/eager/tp{ranks}/2x8-normal"]


def test_ranks_take_turns_at_the_prompt_and_step_through_a_collective(bench, at_a_terminal):
    with at_a_terminal(*stopping(bench, 2), "--debug") as user:
        assert "hello from" in user.until("(Pdb rank ")
        first = int(user.until(")")[0])
        assert f"({first}, (2, 8))" in user.ask("p rank, tuple(x.shape)")
        user.ask("next")
        assert f"rank {first})" in user.until(")")
        user.ask("next")  # It waits in the collective, and the other rank gets the terminal.
        assert f"rank {1 - first})" in user.until(")")
        assert "-> return out" in user.ask("continue")
        user.type("continue")
        assert user.exit_code() == 0


@pytest.mark.slow
def test_a_breakpoint_stops_in_a_container(bench, at_a_terminal, torch_image):
    bench.write("matrix.yaml", f"targets: {{lab: {{platform: cpu, base: '{torch_image}'}}}}")
    bench.write("helper.py", "ANSWER = 6 * 7")
    with at_a_terminal("lab", *stopping(bench, 1, "{}\nimport helper"), "--debug") as user:
        assert "hello from 0" in user.until("(Pdb)")
        assert "42" in user.ask("p helper.ANSWER")
        user.type("continue")
        assert user.exit_code() == 0


@pytest.mark.rig
def test_no_deadline_holds_for_one_chosen_rank_with_an_env(bench, at_a_terminal):
    words = stopping(bench, 2, "{'env': {'MINE': 'set'}}")
    with at_a_terminal(*words, "--debug-rank", 1, "--timeout", 0.1) as user:
        user.until("(Pdb rank 1)")
        time.sleep(14)
        assert "'set'" in user.ask("p os.environ['MINE']")
        user.type("continue")
        assert user.exit_code() == 0
        assert "(Pdb rank 0)" not in user.text


@pytest.mark.rig
@pytest.mark.parametrize(("keys", "code"), [("quit", 3), ("\x03", 130)])
def test_leaving_blames_no_kernel_and_restores_the_terminal(bench, at_a_terminal, keys, code):
    with at_a_terminal(*stopping(bench, 2), "--debug") as user:
        user.until("(Pdb rank ")
        user.type(keys)
        assert user.exit_code() == code
        assert termios.tcgetattr(user.terminal)[3] & termios.ECHO


@pytest.mark.rig
def test_a_native_debugger_stops_at_a_crash(bench, at_a_terminal, missing):
    if not shutil.which("gdb"):
        missing("gdb")
    body = 'import ctypes\nprovider("all_reduce", name="mine")(lambda x, g: ctypes.string_at(8))'
    words = ["--plugin", bench.plugin(body), "--case", "all_reduce/mine/float32/eager/tp2/8-normal"]
    with at_a_terminal(*words, "--debugger", "gdb -q -nx -iex 'set height 0'") as user:
        user.until("(gdb) ")
        assert "SIGSEGV" in user.ask("continue", "(gdb) ")
        time.sleep(3)  # The other rank has crashed, which must not end the session.
        assert "ffi_call" in user.ask("backtrace 8", "(gdb) ")
        user.type("detach")
        assert user.exit_code() == 1


def test_tracebacks_and_output_are_whole_under_v_and_otherwise_say_where_they_are_cut(bench):
    body = """
        @provider("all_reduce", name="mine")
        def all_reduce(x, group):
            print("said", len(x))
            if len(x) == 2:
                breakpoint()
            if len(x) == 3:
                raise ValueError("a" * 20_000 + "middle" + "z" * 20_000)
            return x.clone()
        """
    cases = [f"--case=all_reduce/mine/float32/eager/tp1/{rows}x8-normal" for rows in (1, 2, 3)]
    words = ["--plugin", bench.plugin(body), *cases]
    brief, whole = bench.run(*words), bench.run(*words, "-v")
    assert "add -v" in brief.text and "Traceback" not in brief.text
    assert "characters are cut here" in brief.text and "add --debug" in brief.text
    assert sorted(result["kind"] for result in brief.red()) == ["exception", "harness"]
    assert any("run with -v for all" in result["message"] for result in brief.red())
    for part in ("said 1", "said 3", "in all_reduce", "a" * 20_000 + "middle" + "z" * 20_000):
        assert part in whole.text


@pytest.mark.parametrize(
    ("words", "problem"),
    [((), "give one --case"), (("far", "--case=x"), "runs on a cluster")],
)
def test_what_cannot_be_debugged_is_refused(bench, words, problem):
    target = f"platform: cpu, python: {sys.executable}, slurm: {{}}"
    bench.write("matrix.yaml", f"targets: {{far: {{{target}}}}}")
    outcome = bench.run(*words, "--debug")
    assert (outcome.code, problem in outcome.text) == (2, True), outcome.text
    assert not outcome.out.exists()
