"""Submits a target to Slurm. On the node, another back end reaches the devices."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.host.backends.protocol import (
    Backend,
    Check,
    Containers,
    Interpreter,
    Say,
    Submission,
    Work,
)
from bench.host.backends.slurm.jobs import SlurmSubmission, would_start
from bench.host.config.request import Request
from bench.host.config.target import Slurm


@dataclass
class SlurmBackend(Backend):
    slurm: Slurm
    on_node: Backend
    has_queue = True

    @property
    def containers(self) -> Containers | None:
        return self.on_node.containers

    def checks(self) -> Iterator[Check]:
        """The devices and the engine are on the nodes, out of reach."""
        yield Check("slurm", partial(would_start, self.slurm))

    def submit(self, work: Work, request: Request, folder: Path, say: Say) -> Submission:
        return SlurmSubmission(self.slurm, work, request, folder, say)

    def open(
        self, say: Say, shared: Path = Path(), with_devices: bool = True
    ) -> AbstractContextManager[Interpreter]:
        return self.on_node.open(say, shared, with_devices)
