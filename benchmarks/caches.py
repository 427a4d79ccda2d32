"""Compile caches of a benchmark's own, so that a run is as cold or as warm as it claims."""

import os
from pathlib import Path

from bench.providers.vllm import session
from bench.system.caches import FOLDERS

_OTHERS = {"VLLM_CACHE_ROOT": "vllm", "DG_JIT_CACHE_DIR": "deep-gemm", "CUDA_CACHE_PATH": "driver"}


def with_caches_in(folder: Path) -> dict[str, str]:
    """The environment for a process that runs vLLM. Python's bytecode stays where it is."""
    caches = {name: str(folder / part) for name, part in (FOLDERS | _OTHERS).items()}
    quiet = {name: session.ENV[name] for name in ("VLLM_NO_USAGE_STATS", "DO_NOT_TRACK")}
    return os.environ | caches | quiet | {"HF_HUB_OFFLINE": "1"}
