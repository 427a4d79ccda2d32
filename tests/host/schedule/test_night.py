"""Several targets on this host."""

import json
import os
import subprocess
import sys

import pytest

STALL, WRONG = {"STALL": "1"}, {"WRONG": "1"}


def test_the_nox_session_runs_the_chosen_target(lab, bench, root):
    lab.matrix(chosen={}, other={})
    nox = [sys.executable, "-m", "nox", "-f", root / "noxfile.py", "-s", "nightly", "--", "chosen"]
    words = ["--plugin", bench.folder / "plugin.py", *lab.SELECTION[2:], "--out", lab.out]
    env = bench.env | {"BENCH_MATRIX": str(bench.folder / "matrix.yaml")}
    subprocess.run([*nox, *words], env=env, check=True)
    assert sorted(path.name for path in lab.out.iterdir()) == [
        "chosen",
        "report.html",
        "summary.md",
    ]


@pytest.mark.slow
def test_a_night_is_compared_with_the_last_and_its_reds_can_be_rerun(lab, bench):
    lab.matrix(a={}, b={})
    assert bench("nightly", *lab.SELECTION).code == 0
    lab.matrix(a={}, b={"env": WRONG})
    assert bench("nightly", *lab.SELECTION).code == 1
    first, second = sorted((bench.folder / "runs/nightly").glob("*/"))
    assert "What changed" not in (first / "report.html").read_text()
    assert "Changed: new failures" in (second / "summary.md").read_text()

    again = bench("run", "--failed-from", second, "--out", lab.out, out=lab.out)
    assert again.code == 1, again.text
    assert [r["id"] for r in again.results("b")] == [
        "all_reduce/mine/float32/eager/tp1/2x7168-normal"
    ]
    assert not (lab.out / "a").exists()
    elsewhere = bench("run", "a", "--failed-from", second / "b")
    assert (elsewhere.code, "a: 1 case on" in elsewhere.text) == (0, True), elsewhere.text
    assert "nothing was red" in bench("run", "--failed-from", first).text


def test_the_deadline_stops_a_target_and_one_that_never_started_is_red(lab, check_junit):
    lab.matrix(slow={"env": STALL}, late={})
    outcome = lab.run("--deadline", "2s", "--parallel", "1")
    assert outcome.code == 3
    assert outcome.junit_errors("slow")[0] == "the deadline of 2 s passed: it was stopped"
    assert outcome.junit_errors("late")[0] == "the deadline of 2 s passed before its turn"
    check_junit(lab.out)


def test_a_killed_night_is_readable_and_resumes_where_it_stopped(lab, bench, wait_until):
    lab.matrix(slow={"env": STALL}, quick={})
    with lab.running() as night:
        before = lab.wait_for_stall("slow")
        wait_until(lambda: lab.state("quick") == "finished")  # So the two ran side by side.
        assert "another process is still writing" in lab.resume().text
        night.kill()
        night.communicate(timeout=60)
    with (lab.out / "slow/results.jsonl").open("a") as file:
        file.write('{"id": "all_reduce/cut sh')
    assert bench("report", lab.out).code == 3
    assert "started with other options" in lab.run("--resume", "--seed", "5").text

    lab.matrix(slow={}, quick={})
    refused = lab.resume()
    assert (refused.code, "$STALL: 1 -> none" in refused.text) == (2, True), refused.text

    lab.matrix(slow={"env": STALL}, quick={})
    resumed = lab.run("--resume")
    assert resumed.code == 0, resumed.text
    assert lab.lines("slow")[: len(before)] == before
    assert [r["id"] for r in resumed.results("slow")] == [r["id"] for r in resumed.results("quick")]


def test_targets_that_want_one_device_take_turns_even_across_invocations(bench):
    bench.write("bin/nvidia-smi", f"#!/bin/sh\necho 0, GPU-test{os.getpid()}, H100, 9.0\n").chmod(
        0o755
    )
    bench.write("python", "#!/bin/sh\necho in >> log; sleep 1; echo out >> log\n").chmod(0o755)
    bench.write(
        "matrix.yaml", "defaults: {platform: cuda, python: python}\ntargets: {a: {}, b: {}}"
    )
    bench.env["PATH"] = f"{bench.folder}/bin:{bench.env['PATH']}"
    with bench.start("nightly") as one, bench.start("nightly", "a") as other:
        text = one.communicate()[0] + other.communicate()[0]
    os.remove(f"/tmp/accel-bench-GPU-test{os.getpid()}.lock")  # noqa: PTH107
    assert (bench.folder / "log").read_text().split() == ["in", "out"] * 3
    assert "waiting for devices" in text


@pytest.mark.slow
def test_shards_merge_into_the_whole_and_a_missing_one_is_red(lab, bench, check_junit):
    shards = [bench.run(*lab.SELECTION, "--provider", "mine", "--shard", f"{n}/2") for n in (1, 2)]
    assert [shard.code for shard in shards] == [0, 0]
    merged = bench("report", *(shard.out for shard in shards), "--out", lab.out, out=lab.out)
    assert merged.code == 0, merged.text
    whole = [line for line in bench("plan", *lab.SELECTION).text.splitlines() if line[0] != "#"]
    assert sorted(result["id"] for result in merged.results()) == sorted(whole)
    assert len(check_junit(lab.out)) == len(whole)
    alone = bench("report", shards[0].out, out=shards[0].out)
    assert (alone.code, alone.junit_errors()) == (3, ["shard 2/2 never reported"])

    assert bench("report", shards[0].out, "--out", "half").code == 3
    assert "is a merged copy" in bench("run", "--resume", "--out", "half").text
    assert set(whole) <= set(bench("plan", "--failed-from", "half").text.splitlines())


@pytest.mark.slow
def test_a_retry_marks_a_flake_and_leaves_it_red(bench):
    plugin = bench.plugin(
        """
        @provider("all_reduce", name="once")
        def once(x, group):
            with open("calls", "a+") as file:
                file.write(f"{os.getppid()}\\n")
                file.seek(0)
                return x + (len(set(file)) == 1)
        provider("all_reduce", name="always")(lambda x, group: x + 1)
        """
    )
    outcome = bench.run(
        "--plugin", plugin, "-k", "float32/eager/tp1/8-", "--retries", 2, "--jobs", 1
    )
    assert outcome.code == 1
    seen = {r["provider"]: (r["status"], r["flaky"], r["attempts"]) for r in outcome.red()}
    assert seen == {"once": ("failed", True, 2), "always": ("failed", False, 3)}


def test_no_file_of_a_run_holds_a_secret_of_the_target(lab, bench):
    env = {"HF_TOKEN": "hf_abcdef123", "VLLM_API_KEY": "opensesame", "MIRROR": "https://u:pw@x/y"}
    bench.plugin(
        """
        @provider("all_reduce", name="mine")
        def mine(x, group):
            raise RuntimeError([os.environ[n] for n in ("HF_TOKEN", "VLLM_API_KEY", "MIRROR")])
        """
    )
    suite = {"command": ["sh", "-c", "env", "{junit}"]}
    lab.matrix(a={"env": env | {"NCCL_DEBUG": "WARN"}, "external": {"env": suite}})
    outcome = lab.run("-k", "mine/float32/eager/tp1/8-")
    written = outcome.text + "".join(p.read_text() for p in lab.out.rglob("*") if p.is_file())
    assert outcome.code == 1
    assert [value for value in env.values() if value in written] == []
    assert outcome.environment("a")["settings"]["env"] == {"NCCL_DEBUG": "WARN"}
    assert outcome.environment("a")["secrets"].keys() == env.keys()


@pytest.fixture
def small_disk(bench, missing):
    disk = bench.folder / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=256k", "none", disk]
    if subprocess.run(mount, check=False).returncode:
        missing("the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", disk], check=True)


@pytest.mark.slow
def test_a_full_disk_keeps_what_was_written_and_resume_finishes(lab, bench, small_disk):
    lab.out = small_disk / "night"
    outcome = lab.run("--repeat", 150, command="run")
    assert outcome.code == 3, outcome.text
    assert "No space left" in outcome.text
    assert "Traceback" not in outcome.text
    kept = lab.lines("local")[:-1]
    assert {json.loads(line)["status"] for line in kept} == {"passed"}

    subprocess.run(["mount", "-o", "remount,size=16m", small_disk], check=True)
    resumed = lab.resume()
    assert resumed.code == 0, resumed.text
    assert lab.lines("local")[: len(kept)] == kept


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "--shard", "3/2"], "expected I/N"),
        (["run", "--deadline", "soon"], "expected a time such as"),
        (["nightly", "--resume"], "holds no run"),
        (["run", "--failed-from", ".", "--op", "all_reduce"], "chooses the cases itself"),
        (["run", "--external", "x"], "has no external suite"),
        (["diff", "a", "b"], "a holds no run"),
    ],
)
def test_bad_arguments_are_exit_2(bench, words, message):
    outcome = bench(*words)
    assert (outcome.code, message in outcome.text) == (2, True), outcome.text
