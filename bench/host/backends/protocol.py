"""What every back end offers. Code outside this package knows a back end by these types alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

from bench.host.backends.command import Chunks
from bench.host.config.request import Request
from bench.host.devices import Device
from bench.host.store.record import ImageRecord
from bench.model.errors import InfrastructureError
from bench.system.plugin_files import plugin_tree

NAMELESS_USER = {"HOME": "/tmp", "USER": "bench"}
"""Variables for a user id that the image does not know. Libraries look up a home and a name."""

Say = Callable[[str], None]
"""Shows one line of progress."""
Work = Callable[[Request, Path], None]
"""Runs a request into its target's folder. It can be pickled."""


class Interpreter(ABC):
    """The Python beside a target's devices, with the harness on its path."""

    devices: Sequence[Device] = ()
    """Those that were handed to its container."""
    image: ImageRecord | None = None

    @abstractmethod
    def copy_together(self, files: Mapping[str, Path]) -> list[str]:
        """Make files of this host available in one folder, and return their paths there."""

    def copy_in(self, path: Path) -> str:
        """Make a file of this host available, and return its name there."""
        return self.copy_together({path.name: path})[0]

    def copy_plugins(self, paths: Sequence[Path]) -> list[str]:
        """With the files that they need."""
        return self.copy_together(plugin_tree(paths))[: len(paths)] if paths else []

    @abstractmethod
    def run(self, arguments: Sequence[str]) -> Chunks:
        """Yields (stdout, stderr), and raises `Exited` unless the exit code is 0."""

    def run_in_foreground(self, arguments: Sequence[str]) -> Chunks:
        """As `run`, but it reads our standard input, and writes to our standard error."""
        raise InfrastructureError("this back end has no terminal")

    def run_on_nodes(self, arguments: Sequence[str], nodes: int) -> Chunks:
        """As `run`, on every node at once, with the variables of `bench.model.nodes`."""
        raise InfrastructureError(f"{nodes} nodes are needed, and this back end reaches only one")


class Submission(Protocol):
    """A process or job that works on a target while the command goes on."""

    def ending(self) -> str | None:
        """How it ended, or None while it runs."""

    def stop(self) -> str:
        """Ask it to save and end. Returns what it was doing."""

    def kill(self) -> None: ...


class Containers(Protocol):
    """What can be done with a target that runs in an image of ours."""

    def build(self, say: Say, pull: bool) -> ImageRecord: ...

    def shell(self, command: Sequence[str], files: Sequence[Path], say: Say) -> int:
        """Run a command on the caller's terminal, and return its exit code."""

    def command_line(self, request: Request) -> str:
        """The `docker run` line that is equivalent to the request, after any comments on it."""


class Check(NamedTuple):
    """One line of `bench doctor`."""

    name: str
    run: Callable[[], str]
    """Returns what it found, or raises what is wrong."""
    vital: bool = True


class Backend(ABC):
    has_queue = False
    """Its submissions wait in a scheduler's queue, and outlive the command that made them."""
    has_terminal = False
    """Its interpreter can `run_in_foreground`."""

    @property
    def containers(self) -> Containers | None:
        return None

    def checks(self) -> Iterator[Check]:
        return iter(())

    def submit(self, work: Work, request: Request, folder: Path, say: Say) -> Submission:
        """Start `work` on the machine from which `open` reaches the devices."""
        from bench.host.backends.fork import ForkSubmission  # A plain run starts without it.

        return ForkSubmission(lambda: work(request, folder))

    @abstractmethod
    def open(
        self, say: Say, shared: Path = Path(), with_devices: bool = True
    ) -> AbstractContextManager[Interpreter]:
        """Wait for the devices and hold them. `shared` is a folder that other machines see too."""
