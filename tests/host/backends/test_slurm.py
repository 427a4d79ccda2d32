"""On a real two-node cluster."""

import json
import os
import signal
import subprocess
import sys

import pytest

from bench.host.backends import backend_of
from bench.host.config.request import Request
from bench.host.config.target import Target
from bench.model.job import Job

STALL = {"STALL": "1"}


@pytest.mark.slow
def test_a_killed_job_is_named_and_resume_completes_the_night(
    lab, slurm, torch_image, engine, check_junit
):
    def matrix(env):
        lab.matrix(
            first={"base": torch_image, "slurm": {"constraint": "alpha", "partition": "main"}},
            victim={"base": torch_image, "slurm": {"constraint": "beta"}, "env": env},
            site={"slurm": {"constraint": "beta", "srun_args": ["--chdir={harness}"]}},
        )

    def stalled():
        everything = engine.containers.list(all=True, ignore_removed=True)
        return [c for c in everything if f"STALL={lab.out}" in (c.attrs["Config"]["Env"] or ())]

    matrix({"STALL": str(lab.out)})
    with lab.running() as night:
        before = lab.wait_for_stall("victim")
        jobs = dict(map(str.split, slurm("squeue", "-h", "-o", "%j %i").splitlines()))
        (job,) = (number for name, number in jobs.items() if "victim" in name)
        assert stalled()
        slurm("scancel", "--signal=KILL", "--full", job)
        text = night.communicate(timeout=300)[0]
    assert night.returncode == 3, text
    assert f"victim: INFRASTRUCTURE: Slurm job {job} " in text
    assert f"Slurm job {job} " in (lab.out / "report.html").read_text()
    assert f"Slurm job {job} " in (lab.out / "victim/junit-float32.xml").read_text()
    others = {name: lab.lines(name) for name in ("first", "site")}

    resumed = lab.resume()
    assert resumed.code == 0, resumed.text
    assert lab.lines("victim")[: len(before)] == before
    assert len(lab.lines("victim")) == len(others["first"]) > len(before) > 0
    assert {name: lab.lines(name) for name in others} == others
    assert resumed.text.count("submitted as") == 1
    nodes = [resumed.environment(name)["slurm"]["node"] for name in ("first", "victim", "site")]
    assert nodes == ["node1", "node2", "node2"]
    assert stalled() == []
    assert not any("infrastructure" in name for name in check_junit(lab.out))


@pytest.mark.slow
def test_a_refused_job_and_one_never_scheduled_give_their_causes(lab, slurm):
    lab.matrix(refused={"slurm": {"constraint": "gamma"}}, stuck={"slurm": {"partition": "closed"}})
    outcome = lab.run("--deadline", "3s")
    assert outcome.code == 3
    assert "Invalid feature specification" in outcome.junit_errors("refused")[0]
    assert "never scheduled (PartitionDown)" in outcome.junit_errors("stuck")[0]
    assert slurm("squeue", "-h", "-p", "closed") == ""


def test_a_site_container_runs_whatever_the_sites_variables_say(lab, slurm, site_container):
    home = lab.bench.folder / "home"
    lab.bench.write("home/.local/lib/python3.11/site-packages/torch.py", "raise ImportError")
    lab.bench.env |= {
        "HOME": str(home),
        "SQUEUE_PARTITION": "closed",
        "SBATCH_PARTITION": "closed",
        "SBATCH_EXPORT": "NONE",
        "SBATCH_JOB_NAME": "site",
        "SLURM_LABELIO": "1",
    }
    lab.bench.write("beside/helper.py", "")
    with (lab.bench.folder / "plugin.py").open("a") as plugin:
        plugin.write(
            "import beside.helper\n"
            "assert os.environ['APPTAINER_CONTAINER'] and os.environ['LAB_TOKEN'] == 'opensesame'\n"
            "assert os.environ['PYTHONPATH'].split(':')[1:] == ['/opt/site']\n"
        )
    words = [*site_container[:-1], f"--home={home}", site_container[-1]]
    settings = {"partition": "main", "srun_args": words}
    lab.matrix(site={"base": "unused", "slurm": settings, "env": {"LAB_TOKEN": "opensesame"}})
    outcome = lab.run("--deadline", "3m")
    assert outcome.code == 0, outcome.text
    assert {result["status"] for result in outcome.results("site")} == {"passed"}


def test_a_rocm_step_gets_one_mask_and_no_secret_on_its_command_line(bench, monkeypatch):
    script = (
        '#!/bin/sh\necho "$@"; shift 3; ROCR_VISIBLE_DEVICES=1 CUDA_VISIBLE_DEVICES=1 exec "$@"'
    )
    bench.write("bin/srun", script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{bench.folder}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    env = {"PLAIN": "a b", "PROXY": "http://me:hunter2@proxy", "HIDDEN": "opensesame"}
    slurm = {"gres": "gpu:1", "srun_args": "--quiet"}
    target = Target(platform="rocm", slurm=slurm, env=env, secrets=["HIDDEN"])
    with backend_of(Request("a", target, Job())).open(print, bench.folder) as python:
        chunks = python.run(["-c", "import json, os; print(json.dumps(dict(os.environ)))"])
        line, seen = b"".join(output for output, _ in chunks).decode().splitlines()
    assert not any(secret in line for secret in ("hunter2", "opensesame"))
    assert json.loads(seen).items() >= (env | {"ROCR_VISIBLE_DEVICES": "1"}).items()
    assert "CUDA_VISIBLE_DEVICES" not in json.loads(seen)


@pytest.mark.parametrize("keys", [{}, {"slurm": {"srun_args": "--quiet"}}])
def test_no_temporary_folder_outlives_kill_9(lab, wait_until, keys):
    lab.bench.write("bin/srun", '#!/bin/sh\nshift 3; exec "$@"').chmod(0o755)
    temporary = lab.bench.write("tmp/keep", "").parent
    lab.bench.env |= {"TMPDIR": str(temporary), "SLURM_JOB_ID": "1"}
    lab.bench.env["PATH"] = f"{lab.bench.folder}/bin:{os.environ['PATH']}"
    target = {"platform": "cpu", "python": sys.executable, **keys}
    script = f"""if True:
        import os, pathlib
        from bench.host.config.target import Target
        from bench.host.backends import backend_of
        from bench.host.config.request import Request
        from bench.model.job import Job
        shared = pathlib.Path(os.environ["TMPDIR"])
        request = Request("a", Target(**{target}), Job())
        with backend_of(request).open(print, shared) as python:
            output = python.run(["-c", "print()"])
            next(output)
            assert len(os.listdir(shared)) == 2
            os.kill(os.getpid(), 9)
    """
    assert subprocess.run([sys.executable, "-c", script], env=lab.bench.env).returncode == -9
    wait_until(lambda: len(list(temporary.iterdir())) == 1, 10)


@pytest.mark.rig
def test_an_interrupt_cancels_our_jobs_and_only_ours(lab, slurm):
    foreign = slurm("sbatch", "--parsable", "-p", "closed", "-o", "/dev/null", "--wrap=true")
    lab.matrix(busy={"slurm": {}, "env": STALL}, queued={"slurm": {"partition": "closed"}})
    with lab.running() as night:
        before = lab.wait_for_stall("busy")
        night.send_signal(signal.SIGINT)
        text = night.communicate(timeout=120)[0]
    assert night.returncode == 130, text
    assert slurm("squeue", "-h", "-o", "%i") == foreign
    assert (lab.lines("busy"), lab.state("busy")) == (before, "interrupted")


@pytest.mark.rig
def test_a_job_that_reaches_its_time_limit_says_so(lab, slurm):
    lab.matrix(slow={"slurm": {"time": 1}, "env": STALL})
    outcome = lab.run()
    assert outcome.code == 3
    assert "reached its time limit on node" in outcome.junit_errors("slow")[0]


@pytest.mark.rig
def test_resume_follows_a_job_that_outlived_its_submitter(lab, slurm, wait_until):
    lab.matrix(held={"slurm": {"options": {"hold": "true"}}})
    with lab.running() as night:
        job = wait_until(lambda: slurm("squeue", "-h", "-t", "pending", "-o", "%i"))
        wait_until(lambda: list(lab.out.glob("held/slurm/*_submitted.pkl")))
        night.kill()
    with lab.running("--resume") as night:
        assert f"following Slurm job {job}" in night.stdout.readline()
        slurm("scontrol", "release", job)
        text = night.communicate(timeout=120)[0]
    assert night.returncode == 0, text


@pytest.mark.rig
def test_a_job_gets_the_devices_that_slurm_assigned(lab, slurm, bench, wait_until):
    gpus = "0, GPU-first, H100, 9.0\\n1, GPU-second, H100, 9.0\\n"
    bench.write("bin/nvidia-smi", f"#!/bin/sh\nprintf '{gpus}'\n").chmod(0o755)
    python = bench.write("python", '#!/bin/sh\necho "given [$CUDA_VISIBLE_DEVICES]" >&2; exit 1\n')
    python.chmod(0o755)
    slurm("sbatch", "-C", "alpha", "--gres=gpu:1", "-o", "/dev/null", "--wrap=sleep 300")
    wait_until(lambda: slurm("squeue", "-h", "-t", "running"))
    bench.write(
        "matrix.yaml",
        "targets: {a: {platform: cuda, python: python, slurm: {constraint: alpha, gres: 'gpu:1'}}}",
    )
    assert "given [1]" in lab.run().text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("platform: cuda, slurm: {partition: gpu}", "ask for devices with `gres`"),
        ("platform: cpu, slurm: {time: 2 hours}", "is not a Slurm time"),
        ('platform: cpu, slurm: {partition: "a\\nreboot"}', "is not one line"),
        ("platform: cpu, slurm: {}, engine: 'ssh://a'", "a target on a remote engine has no"),
    ],
)
def test_bad_settings_are_exit_2(bench, keys, message):
    bench.write("matrix.yaml", f"targets:\n  a: {{python: {sys.executable}, {keys}}}")
    outcome = bench("nightly")
    assert (outcome.code, message in outcome.text) == (2, True), outcome.text
