"""Where a target's commands run: in its container, under srun, or with this host's Python."""

from __future__ import annotations

import os
import selectors
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import bench
from bench.model.errors import Exited, InfrastructureError, UsageError
from bench.system.scratch import scratch_folder

if TYPE_CHECKING:
    from bench.host.container import Container
    from bench.host.engine import Engine
    from bench.host.matrix import Target

Chunks = Generator[tuple[bytes | None, bytes | None], None, None]

_PREPEND_PATHS = 'export PYTHONPATH="$0${PYTHONPATH:+:$PYTHONPATH}"'
_ONE_ROCM_MASK = '[ -z "$ROCR_VISIBLE_DEVICES" ] || unset HIP_VISIBLE_DEVICES CUDA_VISIBLE_DEVICES'
"""Slurm sets each mask to the same numbers, but HIP would apply its own to what ROCR left."""
_NOT_FOR_STEPS = {
    *("PYTHONPATH", "PYTHONHOME"),  # They describe this host's Python.
    *("SLURM_LABELIO", "SLURM_STDOUTMODE", "SLURM_STDERRMODE", "SRUN_OUTPUT", "SRUN_ERROR"),
}


class Place(Protocol):
    facts: dict[str, Any]
    """For environment.json."""

    def bring(self, path: Path) -> str:
        """Make a file of this host available, and return its name there."""

    def python(self, arguments: Sequence[str]) -> Chunks:
        """Run Python. Yields (stdout, stderr), and raises `Exited` unless the code is 0."""


@dataclass
class OnHost:
    interpreter: str = sys.executable
    env: Mapping[str, str] = field(default_factory=dict)
    mounts: Sequence[Path] = ()
    facts: dict[str, Any] = field(default_factory=dict)

    def bring(self, path: Path) -> str:
        return str(path.absolute())

    def python(self, arguments: Sequence[str]) -> Chunks:
        with scratch_folder() as folder:
            # Another interpreter must see this package, and none of its neighbours.
            Path(folder, "bench").symlink_to(Path(bench.__file__).parent)
            env = {**os.environ, **self.env}
            paths = [*map(str, (folder, *self.mounts)), env.get("PYTHONPATH", "")]
            env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
            yield from _run([self.interpreter, "-P", *arguments], env)


@dataclass
class UnderSrun:
    """In the site's own container. All that it needs of ours is copied to one shared folder."""

    target: Target
    folder: Path
    facts: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        unneeded = shutil.ignore_patterns("host", "__pycache__")
        shutil.copytree(Path(bench.__file__).parent, self.folder / "bench", ignore=unneeded)

    def bring(self, path: Path) -> str:
        return str(shutil.copy(path, tempfile.mkdtemp(dir=self.folder)))

    def python(self, arguments: Sequence[str]) -> Chunks:
        target, slurm = self.target, self.target.slurm
        assert slurm
        allocation = [] if "SLURM_JOB_ID" in os.environ else slurm.flags
        srun = ["srun", "--ntasks=1", *allocation, "--export=ALL"]
        srun += [word.replace("{harness}", str(self.folder)) for word in slurm.srun_args]
        # Sites mount the home folder, whose ~/.local would shadow the image's torch.
        env = {"PYTHONNOUSERSITE": "1"} | target.env
        paths = os.pathsep.join(filter(None, [str(self.folder), env.pop("PYTHONPATH", "")]))
        script = [_PREPEND_PATHS, *([_ONE_ROCM_MASK] if target.platform == "rocm" else [])]
        # An image's own variables outrank inherited ones. Secrets stay off the command line.
        shown = [f"{name}={value}" for name, value in env.items() if name not in target.secret_env]
        inside = ["sh", "-c", "; ".join([*script, 'exec env "$@"']), paths, *shown]
        inherited = {k: v for k, v in os.environ.items() if k not in _NOT_FOR_STEPS}
        python = str(target.python or "python3")
        return _run([*srun, *inside, python, "-P", *arguments], inherited | env)


def _run(command: Sequence[str], env: Mapping[str, str]) -> Chunks:
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            start_new_session=True,
        )
    except OSError as error:
        raise InfrastructureError(f"cannot start {command[0]}: {error.strerror}") from error
    with process:
        try:
            yield from _output(process)
        finally:
            _stop(process)
    if process.returncode:
        raise Exited(process.returncode)


def _output(process: subprocess.Popen[bytes]) -> Chunks:
    with selectors.DefaultSelector() as pipes:
        for pipe in filter(None, (process.stdout, process.stderr)):
            pipes.register(pipe, selectors.EVENT_READ)
        while pipes.get_map():
            ready = pipes.select(1)
            if not ready and process.poll() is not None:
                return
            for key, _ in ready:
                if chunk := os.read(key.fd, 1 << 16):
                    yield (chunk, None) if key.fileobj is process.stdout else (None, chunk)
                else:
                    pipes.unregister(key.fileobj)
    process.wait()


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=45)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


@dataclass
class InContainer:
    client: Engine
    container: Container
    facts: dict[str, Any]

    def bring(self, path: Path) -> str:
        self.container, inside = self.container.with_file(path)
        return inside

    def python(self, arguments: Sequence[str]) -> Chunks:
        return self.container.running("python3", *arguments).run(self.client)


@contextmanager
def place_of(
    target: Target,
    say: Callable[[str], None],
    mounts: Sequence[Path] = (),
    image: str | None = None,
    shared: Path = Path(),
    with_devices: bool = True,
) -> Iterator[Place]:
    """Hold the target's devices, and build its image unless `image` names one.

    `shared` is a folder that Slurm's nodes see too.
    """
    from bench.host.hardware import VENDORS, Passthrough
    from bench.host.hardware.leases import lease, passthrough_of

    if mounts and (target.engine or not (target.containerised or target.python)):
        raise UsageError("--mount needs a target that runs on this host")
    with ExitStack() as stack:
        if target.slurm and target.slurm.srun_args:
            yield UnderSrun(target, stack.enter_context(scratch_folder(shared, ".harness-")))
            return
        if target.python:
            devices = stack.enter_context(lease(target, say))
            env = VENDORS[target.platform].visible(devices) if devices else {}
            yield OnHost(str(target.python), env | target.env, mounts)
            return

        from bench.host.container import Container
        from bench.host.engine import engine
        from bench.host.images import ensure_image
        from bench.host.leftovers import remove_leftovers

        devices = stack.enter_context(lease(target, say)) if with_devices else []
        passthrough = passthrough_of(target, devices) if devices else Passthrough()
        client = stack.enter_context(engine(target.engine))
        if count := remove_leftovers(client):
            say(f"removed {count} container(s) of runs that were killed")
        facts: dict[str, Any] = {"devices": [{"index": d.index, "name": d.name} for d in devices]}
        if image is None:
            built = ensure_image(client, target, say)
            image, facts["image"] = built.id, asdict(built)
        container = Container(image, target, passthrough, mounts=mounts).fitted_to(client)
        yield InContainer(client, container, facts)
