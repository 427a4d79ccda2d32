"""Times whole processes, for the benchmarks that set `bench` beside something else."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
BENCH = [sys.executable, "-m", "bench"]
ALL_REDUCE = ["--case", "all_reduce/torch/float16/eager/tp2/2x7168-normal"]
TINY = ["--case", "all_reduce/torch/float32/eager/tp1/8-exact"]


class Cost(NamedTuple):
    seconds: float
    mebibytes: float
    """The peak memory of the largest process."""
    cpu_seconds: float


def measure(command, cwd=ROOT, code=0, **env):
    env = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"} | env
    with tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=cwd, env=env, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if os.waitstatus_to_exitcode(status) != code:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode()[-3000:]}")
    return Cost(seconds, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime)


def run(*arguments, **options):
    with tempfile.TemporaryDirectory() as out:
        return measure([*BENCH, "run", *arguments, "--out", out], **options)


def side_by_side(*contestants, rounds=3):
    """The median seconds of each. They take turns, so that a change of load hits all alike."""
    times = [[contestant().seconds for contestant in contestants] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*times, strict=True)]
