"""What a bundle's repro.py runs: the stored calls, on the stored inputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from bench.model.cases import Case, Sample
from bench.model.job import Job
from bench.repro import tensors
from bench.repro.attempts import Run, attempts
from bench.repro.export import input_key

FIXED, PRESENT, COULD_NOT_RUN = 0, 1, 2


def _run(sample: Mapping[str, Any], seed: int, **axes: Any) -> Run:
    return Case(**axes, sample=Sample(**{**sample, "shape": tuple(sample["shape"])})), seed


def replay(folder: Path, cases: Sequence[Mapping[str, Any]], tries: int, **job: Any) -> int:
    stored = (folder / "inputs.safetensors").read_bytes()

    def draw(case: Case, sample: Sample, stream: str) -> dict[str, torch.Tensor]:
        key = input_key(case, sample, stream)
        if not inputs:
            for name, tensor in tensors.load(stored).items():
                call, _, argument = name.rpartition("/")
                inputs.setdefault(call, {})[argument] = tensor
        return inputs[key]

    inputs: dict[str, dict[str, torch.Tensor]] = {}
    runs = [_run(**case) for case in cases]
    plugins = [str(folder / name) for name in job.pop("plugins")]
    with attempts(Job(plugins=plugins, **job), draw) as session:
        for number in range(tries):
            result = session.run(runs, fresh=number == 0 or not session.starts_slowly(runs[-1][0]))
            if result.status != "passed":
                break
    if not result.ran:
        print(f"COULD NOT RUN {result.id}\n{result.message}")
        return COULD_NOT_RUN
    if result.red:
        print(f"FAILED {result.id} ({result.kind})\n{result.message}")
        return PRESENT
    print(f"passed {result.id}" + f", {tries} times" * (tries > 1))
    return FIXED
