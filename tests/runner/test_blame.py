"""Real compilers, pauses, hangs and shortages: the kernel is blamed only for its own."""

import os
import signal
import time

import pytest

from bench.system.process_tree import descendants

ONE_CASE = ("-k", "/float16/eager/tp1/8-", "--provider", "mine")
BUILDS = """
import functools, subprocess, sys, threading

SPIN = '''
import threading, time
def spin(end=time.monotonic() + {seconds}):
    while time.monotonic() < end:
        pass
'''

def in_a_childs_thread():
    subprocess.run([sys.executable, "-c", SPIN + "threading.Thread(target=spin).start()"])

def in_a_thread():
    exec(SPIN + "(thread := threading.Thread(target=spin)).start(); thread.join()", {{}})

def in_the_call():
    exec(SPIN + "spin()", {{}})

def behind_a_lock():
    try:
        os.mkdir("lock")
    except FileExistsError:
        while not os.path.exists("built"):
            time.sleep(0.2)
    else:
        in_a_childs_thread()
        os.mkdir("built")

def register(name, build, after=0):
    calls = iter(range(1 << 30))

    @provider("all_reduce", f"mine.{{name}}", modes="eager")
    def builds(x, group):
        if next(calls) == after:
            build()
        return x
"""


def kinds(outcome):
    return {r["provider"].removeprefix("mine."): r["kind"] for r in outcome.results()}


@pytest.mark.slow
def test_a_compiler_may_work_on_a_later_call(bench):
    plugin = bench.plugin(BUILDS.format(seconds=3) + "register('later', in_a_childs_thread, 1)")
    selection = ("--provider", "mine", "-k", "/float16/eager/tp1/", "--timeout", 2)
    outcome = bench.run("--plugin", plugin, *selection)
    assert outcome.code == 0, outcome.text


@pytest.mark.rig
def test_a_compiler_works_wherever_it_runs_but_a_kernel_that_spins_hangs(bench):
    ways = {"builder": "behind_a_lock", "waiter": "behind_a_lock", "thread": "in_a_thread"}
    calls = "".join(f"register({name!r}, {way})\n" for name, way in ways.items())
    plugin = bench.plugin(BUILDS.format(seconds=20) + calls + "register('spins', in_the_call)")
    outcome = bench.run("--plugin", plugin, *ONE_CASE, "--timeout", 2, "--jobs", 4)
    assert kinds(outcome) == {"builder": "", "waiter": "", "thread": "", "spins": "hang"}


@pytest.mark.rig
def test_a_provider_that_always_hangs_is_given_up_on(bench):
    plugin = bench.plugin(
        """
        for op in ("silu_and_mul", "all_reduce"):
            provider(op, "mine", modes="eager")(lambda *_: time.sleep(999))
        """
    )
    outcome = bench.run("--plugin", plugin, "--provider", "mine", "--suite", "full", "--timeout", 2)
    results = outcome.results()
    assert outcome.code == 1
    assert {result["kind"] for result in results} == {"hang", "given-up", "platform"}
    assert len(results) > 1000 and max(result["seconds"] for result in results) < 20
    assert sum(result["seconds"] for result in results) < 120


def test_a_pause_is_no_hang(bench):
    plugin = bench.plugin(
        """
        @provider("all_reduce", "mine", modes="eager")
        def waits_for_the_pause(x, group):
            if x.shape == (8,):
                open("called", "w").close()
                while not os.path.exists("resumed"):
                    time.sleep(0.01)
            return x
        """
    )
    words = ("run", "--plugin", plugin, "-k", "mine/float16/eager/tp1/", "--timeout", 3)
    with bench.start(*words) as process:
        while not (bench.folder / "called").exists():
            assert process.poll() is None
            time.sleep(0.01)
        paused = descendants([process.pid])
        for number, seconds in ((signal.SIGSTOP, 3.5), (signal.SIGCONT, 0.3)):
            for each in paused:
                os.kill(each.pid, number)
            time.sleep(seconds)
        (bench.folder / "resumed").touch()
        text = process.communicate(timeout=60)[0]
    assert process.returncode == 0, text


def test_ranks_that_cannot_start_are_infrastructure_and_cost_only_their_provider(bench):
    plugin = bench.plugin(
        """
        provider("all_reduce", "mine.stuck", env={"PYTHONHOME": "/nowhere"})(lambda x, group: x)
        provider("all_reduce", "mine.sound")(lambda x, group: x)
        """
    )
    outcome = bench.run("--plugin", plugin, *ONE_CASE)
    assert (outcome.code, kinds(outcome)) == (3, {"stuck": "start-up", "sound": ""})
    assert "the ranks did not start: with the provider's env" in outcome.red()[0]["message"]


def test_a_judge_that_misses_the_canary_fails_the_run(bench):
    plugin = bench.plugin(
        """
        from bench.runner.rank.judging.judge import Judge
        Judge.violations = lambda self, records: iter(())
        provider("all_reduce", "mine")(lambda x, group: x + 1)
        """
    )
    outcome = bench.run("--plugin", plugin, *ONE_CASE)
    assert outcome.code == 3
    assert "canary" in outcome.text


@pytest.mark.rig
def test_no_cpp_compiler_is_infrastructure(bench):
    env = {"CXX": "/nowhere/g++", "TORCHINDUCTOR_CACHE_DIR": str(bench.folder / "cache")}
    outcome = bench.run("-k", "group_quant/torch/bfloat16/compile/", env=env)
    assert (outcome.code, kinds(outcome)) == (3, {"torch": "compiler"})


@pytest.mark.rig
@pytest.mark.parametrize(("megabytes", "kind"), [(330, "memory"), (1500, "crash")])
def test_too_little_memory_is_told_from_a_kernel_that_takes_it_all(
    bench, torch_image, megabytes, kind
):
    target = f"{{platform: cpu, base: '{torch_image}', memory: {megabytes}m}}"
    bench.write("matrix.yaml", f"targets: {{small: {target}}}")
    plugin = bench.plugin(
        """
        @provider("all_reduce", "mine")
        def takes_memory(x, group):
            return [torch.ones(1 << 22) for _ in range(1000)] and x
        """
    )
    outcome = bench.run("small", "--plugin", plugin, *ONE_CASE)
    assert [result["kind"] for result in outcome.results("small")] == [kind]
