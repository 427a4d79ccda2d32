"""The back end for an interpreter of this host, without a container."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from bench.host.backends.command import Chunks, output_of
from bench.host.backends.protocol import Backend, Check, Interpreter, Say
from bench.host.devices import VENDORS
from bench.host.devices.checks import check_devices
from bench.host.devices.driver import CudaNeed, check_host_driver
from bench.host.devices.leases import lease
from bench.model.errors import InfrastructureError
from bench.system import harness
from bench.system.scratch import scratch_folder

if TYPE_CHECKING:
    from bench.host.config.target import Target


@dataclass
class LocalInterpreter(Interpreter):
    python: Path
    env: Mapping[str, str] = field(default_factory=dict)
    mounts: Sequence[Path] = ()

    def copy_together(self, files: Mapping[str, Path]) -> list[str]:
        return [str(path.absolute()) for path in files.values()]

    def run_in_foreground(self, arguments: Sequence[str]) -> Chunks:
        return self.run(arguments, foreground=True)

    def run(self, arguments: Sequence[str], foreground: bool = False) -> Chunks:
        with scratch_folder() as folder:
            # Another interpreter must see this package, and none of its neighbours.
            Path(folder, "bench").symlink_to(harness.PACKAGE)
            env = {**os.environ, **self.env}
            copies = [path.absolute() for path in self.mounts]
            paths = [*map(str, (folder, *copies)), env.get("PYTHONPATH", "")]
            env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
            yield from output_of([str(self.python), "-P", *arguments], env, foreground=foreground)


@dataclass
class LocalBackend(Backend):
    python: Path
    target: Target | None = None
    """Without one, no device is held, and torch uses those that it finds."""
    mounts: Sequence[Path] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    has_terminal = True

    @contextmanager
    def open(
        self, say: Say, shared: Path = Path(), with_devices: bool = True
    ) -> Iterator[Interpreter]:
        target = self.target
        if not (target and with_devices):
            yield LocalInterpreter(self.python, self.env, self.mounts)
            return
        with lease(target, say) as devices:
            masks = VENDORS[target.platform].visible(devices) if devices else {}
            yield LocalInterpreter(self.python, {**masks, **self.env}, self.mounts)

    def checks(self) -> Iterator[Check]:
        yield Check(
            "shared memory",
            partial(check_space, Path("/dev/shm"), 256, "Enlarge it (--shm-size)."),
            vital=False,
        )
        if target := self.target:
            if target.platform in VENDORS:
                yield Check("devices", partial(check_devices, target, as_caller=True))
            yield Check("interpreter", self._check_python)
            if target.platform == "cuda":
                yield Check(
                    "driver",
                    lambda: check_host_driver(target, CudaNeed.of_interpreter(self.python)),
                )

    def _check_python(self) -> str:
        if not os.access(self.python, os.X_OK):
            raise InfrastructureError(
                f"{self.python} cannot be run. The target's nox session may install it."
            )
        return str(self.python)


def check_space(path: Path, mebibytes: int, advice: str) -> str:
    free = shutil.disk_usage(path).free if path.exists() else 0
    if free < mebibytes << 20:
        raise InfrastructureError(f"{path} has only {free >> 20} MiB free. {advice}")
    return f"{free / (1 << 30):.1f} GiB free"
