"""CUDA and HIP graphs: every size is recorded in one capture context, then replayed."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from bench.inputs.layouts import as_integers
from bench.modes.base import Call, Mode


class Graph(Mode):
    reuses_results = True

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self._graphs = {size: torch.cuda.CUDAGraph() for size in call.sizes}
        self._results = {}
        with call.provider.capture() as stream:
            for size, graph in self._graphs.items():
                # NCCL's watchdog thread queries events while we record.
                with (
                    torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
                    call.witness.watch("the recorded call"),
                ):
                    self._results[size] = call.function(*call.tensors(size))

    def prepare(self, size: int) -> None:
        for result in tree_leaves(self._results[size]):
            if isinstance(result, torch.Tensor):
                as_integers(result).fill_(-1)

    def __call__(self, size: int) -> Any:
        self._graphs[size].replay()
        return self._results[size]
