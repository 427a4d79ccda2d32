import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest


def _wait_until(condition, seconds=120):
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.1)
    return value


@pytest.fixture(scope="session")
def wait_until():
    return _wait_until


class Lab:
    """A matrix whose plug-in, `mine`, stalls at a late case while a target has STALL set."""

    SELECTION = ("--plugin", "plugin.py", "-k", "mine/float32/eager/tp1")

    def __init__(self, bench):
        self.bench, self.out = bench, bench.folder / "night"
        bench.plugin(
            """
            @provider("all_reduce", name="mine")
            def mine(x, group):
                if x.shape == (8,) and os.environ.get("STALL"):
                    time.sleep(600)
                return x + bool(os.environ.get("WRONG") and x.shape == (2, 7168))
            """
        )

    def matrix(self, **targets):
        """A target without a base runs with this Python."""
        for target in targets.values():
            target |= {} if "base" in target else {"python": sys.executable}
        defaults = {"platform": "cpu", "timeout": 600}
        self.bench.write("matrix.yaml", json.dumps({"defaults": defaults, "targets": targets}))

    def words(self, *more, command="nightly"):
        return (command, *self.SELECTION, "--out", self.out, *more)

    def run(self, *more, command="nightly"):
        return self.bench(*self.words(*more, command=command), out=self.out)

    @contextmanager
    def running(self, *more, command="nightly"):
        with self.bench.start(*self.words(*more, command=command)) as process:
            try:
                yield process
            finally:
                process.terminate()

    def resume(self):
        return self.bench("nightly", "--resume", "--out", self.out, out=self.out)

    def lines(self, target):
        path = self.out / target / "results.jsonl"
        return path.read_text().splitlines() if path.exists() else []

    def state(self, target):
        return json.loads((self.out / target / "environment.json").read_text())["state"]

    def wait_for_stall(self, target):
        """Returns the results so far."""
        _wait_until(lambda: self.lines(target))
        plan = (self.out / target / "plan.txt").read_text().split()
        before = next(n for n, case in enumerate(plan) if "/8-" in case)
        _wait_until(lambda: len(self.lines(target)) == before)
        return self.lines(target)


@pytest.fixture
def lab(bench):
    return Lab(bench)


@contextmanager
def _private(script):
    """In a short folder, since a socket's path holds 107 bytes."""
    folder = Path(tempfile.mkdtemp(prefix="rig", dir="/tmp"))

    def control(action, *words):
        command = [script, action, folder, *words]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    control.folder = folder
    try:
        yield control
    finally:
        control("stop")
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def cluster(root, missing):
    if os.geteuid() or not all(map(shutil.which, ("slurmctld", "slurmd", "munged", "ip"))):
        missing("root, and Slurm's daemons")
    with _private(root / "scripts/private-slurm") as control:
        control("start")
        yield control


@pytest.fixture
def slurm(cluster, bench, root):
    """Runs a Slurm command. For `bench`, the real clients are wrapped to enter its namespace."""
    for name in ("sbatch", "squeue", "scancel"):
        script = f'exec "{root}/scripts/private-slurm" exec {cluster.folder} {shutil.which(name)}'
        bench.write(f"bin/{name}", f'#!/bin/sh\n{script} "$@"\n').chmod(0o755)
    bench.env["PATH"] = f"{bench.folder}/bin:{bench.env['PATH']}"
    yield lambda *words: cluster("exec", *words)
    cluster("exec", "scancel", "--me")


@pytest.fixture(scope="session")
def remote(root, missing, torch_image, tmp_path_factory):
    """A second engine. It has the base image, and sees neither the tests' folders nor our code."""
    if os.geteuid() or not shutil.which("dockerd"):
        missing("root, and dockerd")
    script = root / "scripts/private-engine"
    with _private(script) as control:

        def start():
            hide = 'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && exec "$3" start "$4"'
            words = [tmp_path_factory.getbasetemp(), root / "bench", script, control.folder]
            subprocess.run(["unshare", "--mount", "sh", "-c", hide, "sh", *words], check=True)

        control.start, control.address = start, f"unix://{control.folder}/docker.sock"
        start()
        with subprocess.Popen(["docker", "save", torch_image], stdout=subprocess.PIPE) as saving:
            load = ["docker", "--host", control.address, "load"]
            subprocess.run(load, stdin=saving.stdout, check=True)
        yield control
