import os
import subprocess
import sys
import time

from bench.runner.rank.interference import Interference


def test_other_work_on_every_core_explains_a_large_slowdown():
    command = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        with subprocess.Popen(command, stdout=subprocess.PIPE) as other:
            other.stdout.readline()
            interference, until = Interference(), time.monotonic() + 0.5
            while time.monotonic() < until:
                pass
            share = interference.share()
            other.kill()
    finally:
        os.sched_setaffinity(0, cores)
    assert share > 1
