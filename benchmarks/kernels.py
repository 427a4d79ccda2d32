"""The portable kernels beside their peers, timed in one process on a GPU that has vLLM.

usage: python -m benchmarks.kernels OUT [--seed N] [--after FILE]

The warm-up checks our kernels with `bench run`, compiles every contestant and records its calls in
a graph. It may share the GPU. The timed part only replays the graphs, and needs the GPU alone.
"""

import argparse
import gc
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
import torch._dynamo
from torch.utils._pytree import tree_leaves

from bench import platforms, registry
from bench.inputs.domains import broken_limit
from bench.model.cases import Case
from bench.model.errors import Unsupported
from bench.model.topology import Topology
from bench.planning.named import case_named
from bench.platforms.base import enter
from bench.providers.vllm import session
from bench.runner.entry import DEFAULT_ENVIRONMENT
from bench.runner.rank.modes.base import bind
from bench.runner.rank.timing import MOST_INPUT_SETS, ROTATION_BYTES, SAMPLES, copy_rate

CONTESTANTS = {
    "Eager": ("torch", "eager"),
    "`torch.compile`": ("torch", "compile"),
    "vLLM Triton": ("vllm.triton", "eager"),
    "vLLM CUDA": ("vllm", "eager"),
    "`portable`": ("portable", "eager"),
}
LARGE = 1 << 25
"""Elements. From here on the time of a launch no longer hides the rate."""
DTYPE = torch.bfloat16


class Input(NamedTuple):
    op: str
    rows: int
    width: int
    size: int
    """Of a group."""

    def case_id(self, provider: str, mode: str) -> str:
        params = f"group_size{self.size}"
        if self.op == "gated_rms_norm":
            params = f"n_groups{self.width // self.size}-eps1e-06"
        sample = f"{self.rows}x{self.width}-normal-{params}-tiled"
        return f"{self.op}/{provider}/bfloat16/{mode}/tp1/{sample}"

    def shapes(self) -> list[tuple[int, ...]]:
        matrix = (self.rows, self.width)
        return [matrix] if self.op == "group_quant" else [matrix, matrix, (self.width,)]


QUANTISED = (
    *((16, 7168, 128), (128, 4096, 128), (4096, 7168, 128), (16384, 8192, 128)),
    *((9001, 5120, 128), (20000, 2880, 64), (8000, 4099, 64)),
)
NORMALISED = (
    *((1024, 64, 16), (16, 8192, 1024), (4096, 8192, 8192), (4096, 8192, 1024)),
    *((8192, 4096, 64), (9001, 5120, 5120), (12000, 3000, 600), (7000, 4099, 4099)),
)
FIXED = [
    *(Input("group_quant", *sizes) for sizes in QUANTISED),
    *(Input("gated_rms_norm", *sizes) for sizes in NORMALISED),
]


def drawn(seed: int) -> Iterator[Input]:
    """Five inputs of each op, three of them large. About half have groups that lie anywhere."""
    rng = random.Random(seed)
    for op in ("group_quant", "gated_rms_norm"):
        for large in (False, False, True, True, True):
            low, high = (LARGE, 4 * LARGE) if large else (1 << 14, LARGE)
            elements = math.exp(rng.uniform(math.log(low), math.log(high)))
            groups = 1 if op == "group_quant" else rng.choice((1, 1, 2, 4, 5, 8))
            step = groups * rng.choice((1, 128))
            width = step * rng.randint(math.ceil(512 / step), 16384 // step)
            size = rng.choice((32, 64, 128)) if op == "group_quant" else width // groups
            yield Input(op, math.ceil(elements / width), width, size)


class Recording(NamedTuple):
    replay: Callable[[], object]
    calls: int
    moved: int
    """The bytes that one call reads and writes."""


class Recorder:
    """All graphs share their inputs and their memory, since nothing reads their results."""

    def __init__(self, device: torch.device) -> None:
        self.values = torch.randn(2 * ROTATION_BYTES // DTYPE.itemsize, dtype=DTYPE, device=device)
        self.memory = torch.cuda.graph_pool_handle()

    def input_sets(self, each: Input) -> list[list[torch.Tensor]]:
        """As many as `--suite perf` rotates through, each aligned as a tensor of its own is."""
        sizes = [math.prod(shape) for shape in each.shapes()]
        count = min(max(2, -(-ROTATION_BYTES // (sum(sizes) * DTYPE.itemsize))), MOST_INPUT_SETS)
        slots = [-(-size // 256) * 256 for size in sizes]
        return [
            [
                slot[:size].view(shape).detach()
                for slot, size, shape in zip(one.split(slots), sizes, each.shapes(), strict=True)
            ]
            for one in self.values[: count * sum(slots)].view(count, -1)
        ]

    def record(self, case: Case, sets: list[list[torch.Tensor]]) -> Recording:
        provider = registry.PROVIDERS[case.op, case.provider]
        if limit := broken_limit(case, provider.domain, provider.features):
            raise Unsupported(limit)
        if provider.setup:
            provider.setup()
        group = torch.distributed.group.WORLD if case.op == "gated_rms_norm" else None
        call = bind(provider, case, sets[0], group)
        if case.mode == "compile":
            call = torch.compile(call, fullgraph=True, dynamic=False)
        moved = sum(tensor.nbytes for tensor in (*sets[0], *tree_leaves(call(*sets[0]))))
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self.memory, capture_error_mode="thread_local"):
            results = [call(*tensors) for tensors in sets]  # Kept, so that they rotate too.
        return Recording(graph.replay, len(results), moved)

    def record_all(self, each: Input) -> dict[str, Recording]:
        sets, recordings = self.input_sets(each), {}
        for name, (provider, mode) in CONTESTANTS.items():
            if (each.op, provider) == ("gated_rms_norm", "vllm"):  # It has no CUDA kernel.
                continue
            try:
                recordings[name] = self.record(case_named(each.case_id(provider, mode)), sets)
            except Unsupported as limit:
                print(f"{each.case_id(provider, mode)}: {limit}", file=sys.stderr)
        return recordings


def seconds_per_call(platform: platforms.Platform, recording: Recording) -> float:
    recording.replay()
    samples = [platform.seconds(recording.replay) for _ in range(SAMPLES)]
    return statistics.median(samples) / recording.calls


def table(platform: platforms.Platform, inputs: dict[Input, dict[str, Recording]]) -> Iterator[str]:
    heads = ["Op", "Shape", "Group", *CONTESTANTS, "Of a copy", "Over the best peer"]
    yield f"| {' | '.join(heads)} |"
    yield "|---" * len(heads) + "|"
    for each, recordings in inputs.items():
        seconds = {name: seconds_per_call(platform, one) for name, one in recordings.items()}
        times = [
            f"{float(f'{seconds[name] * 1e6:.3g}'):g}" if name in seconds else "-"
            for name in CONTESTANTS
        ]
        ours = seconds.pop("`portable`")
        share = recordings["`portable`"].moved / ours / copy_rate(platform)
        cells = [f"`{each.op}`", f"{each.rows}x{each.width}", str(each.size), *times]
        yield f"| {' | '.join(cells)} | {share:.0%} | {min(seconds.values()) / ours:.2f}x |"


def compete(platform: platforms.Platform, options: argparse.Namespace) -> None:
    tables = {
        "Fixed shapes": FIXED,
        f"Shapes drawn with seed {options.seed}": [*drawn(options.seed)],
    }
    ours = [each.case_id("portable", "eager") for inputs in tables.values() for each in inputs]
    check = [sys.executable, "-m", "bench", "run", f"--out={options.out / 'check'}"]
    with subprocess.Popen([*check, *(f"--case={name}" for name in ours)], stdout=sys.stderr) as run:
        recorder = Recorder(platform.device)
        recorded = {
            title: {each: recorder.record_all(each) for each in inputs}
            for title, inputs in tables.items()
        }
    platform.synchronize()
    (options.out / "ready").touch()
    while options.after and not options.after.exists():
        time.sleep(0.05)

    began = time.perf_counter()
    rate = copy_rate(platform) / 1e12
    lines = [f"{platform.hardware.name}, PyTorch {torch.__version__}; bfloat16, in microseconds."]
    lines += [f"The copy moved {rate:.2f} TB/s."]
    for title, inputs in recorded.items():
        lines += ["", f"### {title}", "", *table(platform, inputs)]
    (options.out / "kernels.md").write_text("\n".join(lines) + "\n")
    print(*lines, sep="\n")
    print(f"The timed part took {time.perf_counter() - began:.1f} s.", file=sys.stderr)
    if run.returncode:
        sys.exit(f"These times do not count: the check in {options.out / 'check'} was not green.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="a new folder for the check and the tables")
    parser.add_argument("--seed", type=int, default=0, help="of the ten random shapes")
    parser.add_argument(
        "--after", type=Path, metavar="FILE", help="after the warm-up, wait until this file exists"
    )
    options = parser.parse_args()
    if options.out.exists():
        parser.error(f"{options.out} exists already")
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    options.out.mkdir(parents=True)

    os.environ.update(DEFAULT_ENVIRONMENT | session.ENV)
    registry.load()
    torch.set_grad_enabled(False)
    gc.disable()  # Collecting a kernel while a graph is recorded ruins the recording.
    torch._dynamo.config.recompile_limit = 100  # To Dynamo, all inputs are calls of one function.
    platform = platforms.of(platforms.named("auto").inspect())
    with tempfile.TemporaryDirectory() as folder:
        alone = platforms.Rendezvous(0, Topology.of(1, [[0]]), Path(folder), None)
        enter(platform, alone)
        platform.serve(alone, lambda _: compete(platform, options))
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
