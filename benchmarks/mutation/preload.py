"""Imports once what every task needs, without opening the GPU, which a fork could not use."""

import gc
import importlib
import os
import sys
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from bench.platforms.runtimes import has_opened_device
from bench.providers.vllm import session
from benchmarks.mutation.kernels import Kernel
from benchmarks.mutation.variants import jit_function, target_of
from benchmarks.mutation.workers import Task, Workers

UNNEEDED = ("flashinfer", "deep_gemm", "vllm.third_party.deep_gemm")
"""vLLM's test files import these for other tests, which is slow and opens the GPU."""


def preload(
    kernels: Collection[Kernel], roots: Mapping[str, Path], arch: str, workers: Workers
) -> None:
    from triton.runtime import cache, driver

    cache.triton_key()  # It hashes the whole compiler, once in each process.
    sys.modules.update(dict.fromkeys(UNNEEDED))  # type: ignore[arg-type]
    # AITER asks for the architecture when it is imported.
    driver.set_active(SimpleNamespace(get_current_target=partial(target_of, arch)))
    for kernel in kernels:
        if jit_function(kernel).src != kernel.source().text:
            raise SystemExit(f"the source of {kernel.function} is not that which Triton holds")
        if has_opened_device():
            raise SystemExit(f"importing {kernel.module} opened the GPU")
    driver.set_active(None)
    sys.path[:0] = map(str, roots.values())  # Any earlier, a checkout would hide its package.
    tests = dict.fromkeys(k.test_file.removesuffix(".py").replace("/", ".") for k in kernels)
    steps = {name: partial(importlib.import_module, name) for name in [*tests, "torch._dynamo"]}
    vllm = {"vLLM's configuration": session.configure} if "vllm" in sys.modules else {}
    _run_if_harmless(steps | vllm, workers)
    gc.freeze()


def _run_if_harmless(steps: Mapping[str, Callable[[], object]], workers: Workers) -> None:
    """Each is tried in a fork first. One that fails there is left to the tasks that need it."""

    def attempt(name: str, _: Path) -> None:
        steps[name]()
        if has_opened_device():
            sys.stderr.write("It opens the GPU, so each task will repeat it.\n")
            os._exit(1)
        (workers.scratch / name).touch()

    workers.run([iter([[Task(f"preloading {name}", partial(attempt, name)) for name in steps]])])
    for name, step in steps.items():
        if (workers.scratch / name).exists():
            step()
