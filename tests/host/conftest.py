import json
import os
import pty
import select
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial

import pytest

from bench.host.store.decoding import convert
from bench.host.store.record import RunRecord
from bench.host.store.target_run import TargetRun
from bench.model.results import Result


def _result(name="8-normal", status="passed", provider="torch", dtype="float16", **more):
    case_id = f"all_reduce/{provider}/{dtype}/eager/tp1/{name}"
    return Result(case_id, "all_reduce", provider, dtype, "eager", 1, 0, status, **more)


def _finished(folder, results, **facts):
    card = {"platform": "cuda", "name": "Card", "arch": "sm_90", "devices": 1}
    facts["hardware"] = card | facts.get("hardware", {})
    usual = {"target": folder.name, "state": "finished", "canary": {"caught": True}, "harness": "1"}
    run = TargetRun(folder, convert(RunRecord, usual | facts))
    run.planned, run.results = [result.id for result in results], list(results)
    for result in results:
        result.target = run.target
    return run


def _store(folder, results, **facts):
    folder.mkdir(parents=True)
    run = _finished(folder, results, **facts)
    run.save()
    run.save_plan()
    run.save_results()
    return run


@pytest.fixture(scope="session")
def result():
    return _result


@pytest.fixture(scope="session")
def finished():
    """Makes a target's run in memory."""
    return _finished


@pytest.fixture(scope="session")
def store():
    """Writes a target's folder."""
    return _store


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
    """A matrix whose plug-in, `mine`, stalls at a late case under STALL, until it is resumed."""

    SELECTION = ("--plugin", "plugin.py", "-k", "mine/float32/eager/tp1")

    def __init__(self, bench):
        self.bench, self.out = bench, bench.folder / "night"
        bench.plugin(
            """
            import sys
            RESUMED = any(word.startswith("--only") for word in sys.argv)

            @provider("all_reduce", name="mine")
            def mine(x, group):
                if x.shape == (8,) and os.environ.get("STALL") and not RESUMED:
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

    def problems(self, target):
        record = json.loads((self.out / target / "environment.json").read_text())
        return "\n".join(record["problems"])

    def finish(self, process):
        """The exit code of a command that was started, and the rest of its output."""
        text = process.communicate(timeout=300)[0]
        return process.returncode, text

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


class Nights:
    """Stored nights, one a day from 1 January, in a folder of nightlies."""

    def __init__(self, folder):
        self.folder = folder / "runs" / "nightly"

    def name(self, day):
        return f"2027-01-{day:02}T01-00-00Z"

    def add(self, day, results, target="a", **facts):
        usual = {"started": f"2027-01-{day:02}T01:00:00+00:00", "suite": "smoke", "baseline": ""}
        return _store(self.folder / self.name(day) / target, results, **usual | facts)


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


class Session:
    def __init__(self, process, terminal):
        self.process, self.terminal, self.text, self._read = process, terminal, "", 0

    def until(self, words):
        """What was printed up to and with these words."""
        give_up = time.monotonic() + 120
        while (end := self.text.find(words, self._read)) < 0:
            if select.select([self.terminal], [], [], 0.2)[0]:
                self.text += os.read(self.terminal, 4096).decode(errors="replace")
            else:
                assert self.process.poll() is None and time.monotonic() < give_up, self.text
        start, self._read = self._read, end + len(words)
        return self.text[start : self._read]

    def type(self, line):
        os.write(self.terminal, f"{line}\n".encode())

    def ask(self, line, prompt="(Pdb"):
        self.type(line)
        return self.until(prompt)

    def exit_code(self):
        self.until("results: ")
        return self.process.wait(60)


@contextmanager
def _session(bench, *words):
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", sys.executable, *map(str, words)]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = bench.env | {"TERM": "dumb"}
    with subprocess.Popen(command, cwd=bench.folder, env=env, **streams) as process:
        try:
            yield Session(process, ours)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(60)
            os.close(ours)
            os.close(theirs)


@pytest.fixture
def on_a_terminal(bench):
    """Starts Python with these words on a terminal of its own."""
    return partial(_session, bench)


@pytest.fixture
def at_a_terminal(on_a_terminal):
    """The same for `bench run`."""
    return partial(on_a_terminal, "-m", "bench", "run")
