"""CUDA and HIP graphs: every size is recorded in one capture context, then replayed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from bench.numerics.bitwise import as_integers
from bench.registry import Provider
from bench.runner.rank.modes.base import Call, Mode


class Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    returned: Any
    """Each replay writes into these tensors."""


def record(provider: Provider, functions: Sequence[Callable[[], Any]]) -> list[Recording]:
    """One graph for each function, all within the provider's capture context."""
    graphs, recordings = [torch.cuda.CUDAGraph() for _ in functions], []
    with provider.capture() as stream:
        for graph, function in zip(graphs, functions, strict=True):
            # NCCL's watchdog thread queries events while we record.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                recordings.append(Recording(graph, function()))
    return recordings


class Graph(Mode):
    reuses_results = True

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        recordings = record(call.provider, [partial(self._watched, size) for size in call.sizes])
        self._recordings = dict(zip(call.sizes, recordings, strict=True))

    def _watched(self, size: int) -> Any:
        tensors = self.call.tensors(size)
        with self.call.witness.watch(tensors[0], "the recorded call"):
            return self.call.function(*tensors)

    def prepare(self, size: int) -> None:
        for result in tree_leaves(self._recordings[size].returned):
            if isinstance(result, torch.Tensor):
                as_integers(result).fill_(-1)

    def __call__(self, size: int) -> Any:
        self._recordings[size].graph.replay()
        return self._recordings[size].returned
