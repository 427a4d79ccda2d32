"""The eager mode, which the others refine."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch.distributed import ProcessGroup

from bench.model.cases import Case
from bench.ops.contract import OPS, CallContext
from bench.platforms import Platform
from bench.registry import Provider
from bench.runner.messages import Phase
from bench.runner.rank.modes.witness import Witness


def bind(
    provider: Provider, case: Case, tensors: list[torch.Tensor], group: ProcessGroup | None
) -> Callable[..., Any]:
    """The provider as a function of the case's tensors alone."""
    op, dtype = OPS[case.op], getattr(torch, case.dtype)
    sample = replace(case.sample, params=op.parameters(case.sample))
    rank, ranks, last = (0, 1, ()) if group is None else (group.rank(), group.size(), (group,))

    def others(first: torch.Tensor) -> tuple[Any, ...]:
        rows = first.shape[0] if first.ndim else 1
        return (*op.scalars(sample, CallContext(dtype, rows, rank, ranks)), *last)

    function = provider.function
    if provider.factory:
        function = function(*tensors, *others(tensors[0]))

    def call(*arguments: torch.Tensor) -> Any:
        return function(*arguments, *others(arguments[0]))

    return call


@dataclass(frozen=True)
class Call:
    """A provider, ready to be called on a case's tensors."""

    provider: Provider
    platform: Platform
    function: Callable[..., Any]
    """Takes the tensors; the other arguments are bound."""
    tensors: Callable[[int], list[torch.Tensor]]
    """The arguments at one of the case's sizes."""
    sizes: list[int]
    phase: Callable[[Phase], AbstractContextManager[None]]
    """Moves to another deadline for a while."""
    witness: Witness
    growing: Sequence[Sequence[int]] = ()
    """For each argument, the axes that grow with the sample's first."""


class Mode:
    """Made afresh for each case, after the eager calls that decide refusal."""

    reuses_results: ClassVar[bool] = False

    def __init__(self, call: Call) -> None:
        self.call = call

    def prepare(self, size: int) -> None:
        """Runs before the next call's inputs are written."""

    def __call__(self, size: int) -> Any:
        with self.call.witness.watch():
            return self.call.function(*self.call.tensors(size))

    def warmed(self) -> Callable[..., Any]:
        """After one call, the bare function of the tensors, for timing."""
        self(self.call.sizes[0])
        return self.call.function

    def finish(self) -> Mapping[str, str]:
        """Check what only this mode can see, and return what it observed."""
        return {}
