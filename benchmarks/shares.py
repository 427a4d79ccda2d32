"""Where the processor's time goes in one `bench run`, over all of its processes.

usage: python benchmarks/shares.py [the options of `bench run`]

Each process samples its own Python stack on a timer of CPU time. The time of a library's threads
and of the kernel falls to the code that waited for them.
"""

import json
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from stopwatch import ROOT, run

PARTS = {
    "runner/rank/repeats.py:run": "repeated calls, with the provider's time in them",
    "runner/rank/modes/base.py:call": "the provider's other calls",
    "inputs/payloads.py:draw_payload": "drawing inputs",
    "inputs/oracle.py:expect": "the oracle",
    "runner/rank/judging/judge.py:judge": "comparing with the oracle",
    "runner/rank/caller.py:call_all": "guard bands, dirty memory and copies of results",
    "runner/rank/main.py:main": "the rest of a rank",
    "runner/supervisor/lane.py:main": "lanes",
    "runner/entry.py:become_fork_server": "importing torch",
    "runner/entry.py:main": "planning",
}
"""A sample belongs to the first of these functions that is on its stack."""
INTERVAL, SAVE_AFTER = 0.004, 0.1
"""In seconds. Ranks end by being killed, so each process saves as it goes."""


class Sampler:
    def __init__(self, folder):
        self._folder = Path(folder)
        os.register_at_fork(after_in_child=self._start)
        self._start()

    def _start(self):
        self._seconds, self._last, self._saved = Counter(), time.process_time(), 0
        signal.signal(signal.SIGPROF, self._sample)
        signal.siginterrupt(signal.SIGPROF, False)
        signal.setitimer(signal.ITIMER_PROF, INTERVAL)

    def _sample(self, number, frame):
        stack, now = set(), time.process_time()
        while frame:
            stack.add(f"{frame.f_code.co_filename.rpartition('/bench/')[2]}:{frame.f_code.co_name}")
            frame = frame.f_back
        part = next((PARTS[function] for function in PARTS if function in stack), "the host")
        self._seconds[part] += now - self._last
        if now - self._saved > SAVE_AFTER:
            self._saved, draft = now, self._folder / f"{os.getpid()}.draft"
            draft.write_text(json.dumps(self._seconds))
            draft.replace(draft.with_suffix(".json"))
        self._last = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, INTERVAL)


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(
            "import atexit, shares, signal\n"
            f"shares.Sampler({folder!r})\n"
            "atexit.register(signal.signal, signal.SIGPROF, signal.SIG_IGN)\n"
        )
        run(*sys.argv[1:], PYTHONPATH=os.pathsep.join([folder, str(ROOT / "benchmarks")]))
        files = Path(folder).glob("*.json")
        seconds = sum((Counter(json.loads(file.read_text())) for file in files), Counter())
    for part, spent in seconds.most_common():
        print(f"{spent / seconds.total():4.0%} {spent:6.1f} s  {part}")


if __name__ == "__main__":
    main()
