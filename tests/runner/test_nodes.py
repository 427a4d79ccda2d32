"""The nodes of a job, each started by hand as a back end would."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from bench.model import nodes
from bench.system.process_tree import descendants, kill

STALLS = """
@provider("all_reduce", name="mine")
def mine(x, group):
    open(f"stalled{dist.get_rank()}", "w").close()
    time.sleep(600)
"""
CASE = "all_reduce/{}/float32/eager/tp{}/8-normal"


@pytest.fixture
def start(bench):
    """Starts one node for each set of variables. None stands for one that never starts."""
    started = []

    def start_nodes(variables, *words):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        common = bench.env | {nodes.LEADER: "127.0.0.1", nodes.PORT: str(port)}
        common[nodes.SECRET] = nodes.new_secret()
        command = [sys.executable, "-m", "bench.runner", "--events", f"--nodes={len(variables)}"]
        for index, own in enumerate(variables):
            if own is not None:
                env = common | {nodes.INDEX: str(index), nodes.HOST_NAME: "abc"[index]} | own
                options = {"cwd": bench.folder, "env": env, "stdout": subprocess.PIPE}
                started.append(subprocess.Popen([*command, *words], **options))
        return started

    yield start_nodes
    for node in started:
        if node.poll() is None:
            kill([*(each.pid for each in descendants([node.pid])), node.pid])
        node.communicate()


def ending(node):
    """The exit code, and the first thing that went wrong."""
    events = map(json.loads, node.communicate(timeout=120)[0].splitlines())
    wrong = (e for e in events if e["event"] == "problem" or e.get("status") == "error")
    return node.returncode, next(wrong, {}).get("message")


@pytest.mark.parametrize(
    "blow", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.rig)]
)
def test_of_three_nodes_only_the_lost_one_is_blamed(bench, start, blow):
    words = ["--plugin", bench.plugin(STALLS), "--case", CASE.format("mine", 3)]
    leader, bystander, victim = start([{nodes.SILENCE_SECONDS: "8"}] * 3, *words)
    while not (bench.folder / "stalled2").exists():
        assert leader.poll() is None, ending(leader)
        time.sleep(0.1)
    for pid in [victim.pid, *(each.pid for each in descendants([victim.pid]))]:
        with suppress(ProcessLookupError):
            os.kill(pid, blow)
    code, message = ending(leader)
    assert (code, message.partition(":")[0]) == (3, "node 2 (c) was lost")
    assert ending(bystander) == (0, None)


def test_ranks_of_two_nodes_answer_for_each_further_seed(start):
    leader, _ = start([{}, {}], "--case", CASE.format("torch", 4), "--repeat=70")
    events = map(json.loads, leader.communicate(timeout=120)[0].splitlines())
    results = [(e["seed"], e["status"]) for e in events if e["event"] == "result"]
    assert results == [(seed, "passed") for seed in range(70)]


def test_a_node_with_another_stack_is_refused(bench, start):
    bench.write("site/extra-1.0.dist-info/METADATA", "Name: extra\nVersion: 1.0\n")
    other = {"PYTHONPATH": f"{bench.env['PYTHONPATH']}:site", "NCCL_ALGO": "Tree"}
    leader, follower = start([{"NCCL_IB_HCA": "mlx5_0"}, other])
    assert ending(leader) == (
        3,
        "node 1 (b) has another stack than node 0 (a): "
        "extra is 1.0, not absent; $NCCL_ALGO is Tree, not absent",
    )
    assert ending(follower) == (0, None)


@pytest.mark.rig
def test_a_node_with_another_harness_is_refused(bench, start, root):
    subprocess.run(["cp", "-r", root / "bench", bench.write("old/keep", "").parent], check=True)
    bench.write("old/bench/extra.py", "")
    leader, _ = start([{}, {"PYTHONPATH": "old"}])
    assert "node 1 (b) has another stack than node 0 (a): accel-bench's code" in ending(leader)[1]


@pytest.mark.rig
def test_a_node_that_never_joins_or_has_another_secret_is_named(start):
    quick = {nodes.JOIN_SECONDS: "6", nodes.NAMES: "a,b,c"}
    leader, stranger = start([quick, quick | {nodes.SECRET: "x" * 32}, None])
    assert ending(leader) == (3, "node 1 (b) and node 2 (c) did not join node 0 (a) within 6 s")
    assert "node 1 (b) could not reach node 0 (a) within 6 s" in ending(stranger)[1]


@pytest.mark.rig
def test_a_fabric_that_is_there_but_not_used_is_an_error(bench, start):
    bench.write("sys/class/infiniband_verbs/uverbs0/ibdev", "mlx5_0")
    bench.write("sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE")
    bench.write("dev/infiniband/uverbs0", "")
    words = ["--fabric=infiniband", "--case", CASE.format("torch", 2)]
    code, message = ending(start([{"BENCH_HOST_ROOT": str(bench.folder)}] * 2, *words)[0])
    assert code == 3
    assert "the target names infiniband, but a uses gloo over TCP (lo)" in message


@pytest.mark.rig
def test_a_rank_that_crashes_or_hangs_on_another_node_costs_only_its_case(bench, start):
    plugin = bench.plugin(
        """
        def register(name, blow, **options):
            @provider("all_reduce", name=name, **options)
            def call(x, group):
                if dist.get_rank() == 3:
                    blow()
                total = x.clone()
                dist.all_reduce(total, group=group)
                return total

        register("crashes", os.abort)
        register("hangs", lambda: time.sleep(600))
        register("with_env", lambda: os.environ["MINE"], env={"MINE": "1"}, tcp_store=True)
        """
    )
    cases = [f"--case={CASE.format(name, 4)}" for name in ("crashes", "hangs", "with_env")]
    leader, follower = start([{}, {}], "--plugin", plugin, "--timeout=2", *cases)
    events = map(json.loads, leader.communicate(timeout=240)[0].splitlines())
    messages = {e["provider"]: e["message"] for e in events if e["event"] == "result"}
    assert (leader.returncode, ending(follower), messages["with_env"]) == (1, (0, None), "")
    assert messages["crashes"].startswith("rank 3: was killed by SIGABRT\n(ranks 0, 1 on a;")
    assert messages["hangs"].startswith("rank 3: hung, and timed out")
