"""The library's side: its own tests of a kernel, run by pytest, one at a time as they are asked."""

import os
import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path

import pytest
import torch
from _pytest.runner import runtestprotocol

from bench.runner.processes import FORK, ChildProcess
from benchmarks.mutation.gpu_memory import SMALL_BYTES, ran_out, turn_for_large
from benchmarks.mutation.kernels import Kernel
from benchmarks.mutation.ledger import Status, Verdict

START_SECONDS, TEST_SECONDS = 120, 40


def _run_pytest(kernel: Kernel, root: Path, plugin: object) -> None:
    """vLLM's outermost conftest.py serves whole models, and none of these tests uses it."""
    file = root / kernel.test_file
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    arguments = [
        *(str(file), "-k", kernel.test_keyword, "-o", f"python_functions={kernel.test_functions}"),
        *("-c", os.devnull, f"--rootdir={root}", f"--confcutdir={file.parent.parent}"),
        *("--import-mode=importlib", "--assert=plain", "--tb=line", "-sq"),
        *("-p", "no:cacheprovider", "-p", "no:warnings"),
    ]
    if code := pytest.main(arguments, [plugin]):
        raise SystemExit(code)


class _Listing:
    names: list[str]

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self.names = [item.name for item in session.items]
        return True


def collected_tests(kernel: Kernel, root: Path) -> list[str]:
    listing = _Listing()
    _run_pytest(kernel, root, listing)
    return listing.names


class _Server:
    def __init__(self, link: Connection) -> None:
        self._link = link

    def pytest_runtestloop(self, session: pytest.Session) -> None:
        items = {item.name: item for item in session.items}
        torch.zeros(1, device="cuda")
        self._link.send(Verdict(Status.PASSED))
        while True:
            name, large = self._link.recv()
            with _memory_for_one_test(large):
                verdict = _run_test(items[name])
            self._link.send(verdict)


@contextmanager
def _memory_for_one_test(large: bool) -> Iterator[None]:
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(1.0 if large else SMALL_BYTES / total)
    yield
    if torch.cuda.memory_reserved() > SMALL_BYTES // 6:
        with suppress(RuntimeError):  # A lost device is already in the verdict.
            torch.cuda.empty_cache()


def _run_test(item: pytest.Item) -> Verdict:
    seed = zlib.crc32(item.name.encode())  # Some tests set none, and the control must match.
    random.seed(seed)
    torch.manual_seed(seed)
    reports = runtestprotocol(item, log=False)
    if failed := [report for report in reports if report.failed]:
        return Verdict(Status.RED, "failed", failed[0].longreprtext)
    try:
        torch.cuda.synchronize()  # Otherwise an illegal access would be laid on the next test.
    except RuntimeError as error:
        return Verdict(Status.RED, "crash", str(error))
    return Verdict(Status.SKIPPED if any(each.skipped for each in reports) else Status.PASSED)


class LibrarySide:
    def __init__(self, kernel: Kernel, root: Path, scratch: Path, is_control: bool) -> None:
        self._kernel, self._root, self._log = kernel, root, scratch / "pytest.log"
        self._process: ChildProcess | None = None

    def run(self, check: str, large: bool) -> Verdict:
        if not self._process and (started := self._start()).status != Status.PASSED:
            return Verdict(Status.UNSETTLED, "start-up", started.message)
        with turn_for_large(large):
            self._link.send((check, large))
            verdict = self._answer(TEST_SECONDS)
            if verdict.status == Status.RED:  # Its device may be lost, and its tensors are held.
                self.close()
        if ran_out(verdict.message):
            if not large:
                return self.run(check, large=True)
            verdict.status = Status.UNSETTLED
        verdict.large = large
        return verdict

    def _start(self) -> Verdict:
        self._link, theirs = FORK.Pipe()
        self._process = ChildProcess(
            self._log, lambda: _run_pytest(self._kernel, self._root, _Server(theirs))
        )
        theirs.close()
        return self._answer(START_SECONDS)

    def _answer(self, seconds: float) -> Verdict:
        assert self._process
        try:
            if self._link.poll(seconds):
                answer: Verdict = self._link.recv()
                return answer
            verdict = Verdict(Status.RED, "hang", f"no answer within {seconds} s")
        except EOFError:
            ending = f"pytest {self._process.ending()}\n{self._process.output()}"
            verdict = Verdict(Status.RED, "crash", ending)
        self.close()
        return verdict

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()
