"""Collects a provider's evidence that its own kernel handled each call of a case."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from bench.model.results import Kind, Violation
from bench.registry import Evidence


class Witness:
    def __init__(self, evidence: Evidence | None) -> None:
        self._evidence = evidence
        self._handlers: set[str] = set()
        self._missed_calls = False
        self.violations: list[Violation] = []

    def watch(self, first: torch.Tensor, call: str = "the call") -> AbstractContextManager[None]:
        """A library need not launch a kernel if the `first` argument is empty."""
        return self._watching(self._evidence, first, call) if self._evidence else nullcontext()

    @contextmanager
    def _watching(self, evidence: Evidence, first: torch.Tensor, call: str) -> Iterator[None]:
        with evidence.watch() as sightings:
            yield
        if sightings or first.numel():
            self._note(sightings, call)

    @property
    def reads_graphs(self) -> bool:
        """The compiler may decompose an ATen op, or be given another that leads to it."""
        ops = self._evidence.ops if self._evidence else ()
        return bool(ops) and not any("aten.".startswith(op[:5]) for op in ops)

    def read_graph(self, ops: Collection[str]) -> None:
        assert self._evidence
        self._note([op for op in ops if op.startswith(self._evidence.ops)], "the compiled call")

    def miss_calls(self) -> None:
        self._missed_calls = True

    def _note(self, sightings: Collection[str], call: str) -> None:
        assert self._evidence
        self._handlers.update(sightings)
        if not sightings and not self.violations:
            message = f"{self._evidence.of} did not handle {call}"
            self.violations.append(Violation(Kind.FALLBACK, message))

    def observed(self) -> dict[str, str]:
        if not self._handlers or self.violations:
            return {}
        if self._missed_calls:
            return {"evidence": "of the eager calls only: the compiled ones cannot be watched"}
        return {"handled by": ", ".join(sorted(self._handlers))}
