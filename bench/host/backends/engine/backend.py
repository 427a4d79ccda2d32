"""Runs a target in a container of its own image."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from bench.host.backends.command import Chunks
from bench.host.backends.engine.client import Engine, EngineKind, describe_engine, engine
from bench.host.backends.engine.container import Container
from bench.host.backends.engine.images import ensure_image, find, image_tag, stack_files
from bench.host.backends.engine.leftovers import OWNER_LABEL, owner, remove_leftovers
from bench.host.backends.engine.requirements import check_engine
from bench.host.backends.protocol import Backend, Check, Containers, Interpreter, Say
from bench.host.config.request import Request
from bench.host.config.target import Target
from bench.host.devices import VENDORS, Device, Passthrough
from bench.host.devices.checks import check_devices
from bench.host.devices.driver import CudaNeed, check_host_driver
from bench.host.devices.leases import lease, passthrough_of, preferred, usual_passthrough
from bench.host.store.record import ImageRecord
from bench.model.errors import InfrastructureError
from bench.model.nodes import HOST_NAME, host_name


@dataclass
class ContainerInterpreter(Interpreter):
    client: Engine
    container: Container
    devices: Sequence[Device] = ()
    image: ImageRecord | None = None

    def copy_together(self, files: Mapping[str, Path]) -> list[str]:
        self.container, inside = self.container.with_files(files)
        return inside

    def copy_plugins(self, paths: Sequence[Path]) -> list[str]:
        self.container, inside = self.container.with_plugins(paths)
        return inside

    def run(self, arguments: Sequence[str]) -> Chunks:
        return self.container.running("python3", *arguments).run(self.client)

    def run_in_foreground(self, arguments: Sequence[str]) -> Chunks:
        container = replace(self.container.running("python3", *arguments), foreground=True)
        with closing(container.run(self.client)) as chunks:
            for output, errors in chunks:
                sys.stderr.buffer.write(errors or b"")
                sys.stderr.buffer.flush()
                yield output, None


@dataclass
class EngineBackend(Backend):
    target: Target
    mounts: Sequence[Path] = ()
    image: ImageRecord | None = None
    """An earlier run's, in place of one that is built now."""
    has_terminal = True

    @property
    def containers(self) -> Containers:
        return self

    @contextmanager
    def open(
        self, say: Say, shared: Path = Path(), with_devices: bool = True
    ) -> Iterator[ContainerInterpreter]:
        target, remote = self.target, self.target.engine
        with ExitStack() as stack:
            devices = stack.enter_context(lease(target, say, remote)) if with_devices else []
            passthrough = (
                usual_passthrough(target) if remote and devices else passthrough_of(target, devices)
            )
            client = stack.enter_context(engine(remote))
            if count := remove_leftovers(client):
                say(f"removed {count} container(s) of runs that were killed")
            if self.image and not find(client, self.image.id):
                raise InfrastructureError(
                    f"this engine lacks the run's image {self.image.id}; "
                    "load it, or point DOCKER_HOST at the engine that ran it"
                )
            image = self.image or ensure_image(client, target, say)
            host = {HOST_NAME: client.info()["Name"] if remote else host_name()}
            passthrough = replace(passthrough, env=passthrough.env | host)
            container = Container(image.id, target, passthrough, mounts=self.mounts)
            yield ContainerInterpreter(client, container.fitted_to(client), devices, image)

    def build(self, say: Say, pull: bool) -> ImageRecord:
        with engine(self.target.engine) as client:
            return ensure_image(client, self.target, say, pull)

    def shell(self, command: Sequence[str], files: Sequence[Path], say: Say) -> int:
        if not shutil.which("docker"):
            raise InfrastructureError("`bench shell` needs the docker command on PATH")
        with self.open(say) as python:
            for path, inside in zip(files, python.copy_plugins(files), strict=True):
                say(f"{path} is at {inside}")
            container = python.container.running(*command)
            flags = ["--interactive", "--label", f"{OWNER_LABEL}={owner()}"]
            flags += ["--tty"] if sys.stdin.isatty() else []
            flags += ["--cap-add", "SYS_PTRACE"]  # For a debugger.
            # With --rm, Podman 4 gives the exit code 0. The container is removed below in any case.
            flags += ["--rm=false"] if container.engine.podman else []
            address = {"DOCKER_HOST": self.target.engine} if self.target.engine else {}
            env = os.environ | self.target.secret_env | address
            try:
                return subprocess.call(container.docker_run(*flags), env=env)
            finally:
                remove_leftovers(python.client, also_ours=True)

    def command_line(self, request: Request) -> str:
        target = self.target
        passthrough, reason = self._likely_passthrough()
        notes = [f"# these are the usual device names, since {reason}"] if reason else []
        tag = f"accel-bench-{target.platform}:TAG"
        container = Container(tag, target, passthrough, mounts=self.mounts)
        with suppress(InfrastructureError), engine(target.engine) as client:
            if base := find(client, str(target.base)):
                container = replace(container, image=image_tag(target, base["Id"]))
                if find(client, container.image):
                    container = container.fitted_to(client)
        if container.image == tag:
            notes.append(
                f"# `bench build {request.name}` gives the tag, which depends on {target.base}"
            )
        container, plugins = container.with_plugins([*map(Path, request.job.plugins)])
        if spread := target.nodes > 1:
            notes.append(f"# this runs the ranks of all {target.nodes} nodes on one machine")
        arguments = replace(request.job, plugins=plugins, one_machine=spread, fabric="").arguments()
        container = container.running("python3", "-m", "bench.runner", *arguments)
        return "\n".join([*notes, shlex.join(container.docker_run())])

    def _likely_passthrough(self) -> tuple[Passthrough, str]:
        """What a run would get here, or else the usual names and the reason."""
        target = self.target
        if target.engine or target.slurm:
            return usual_passthrough(target), "the devices are on another host"
        try:
            return passthrough_of(target, preferred(target)), ""
        except InfrastructureError as error:
            return usual_passthrough(target), str(error)

    def checks(self) -> Iterator[Check]:
        target = self.target
        if target.platform in VENDORS and not target.engine:
            yield Check("devices", partial(check_devices, target))
        yield Check("engine", self._check_engine)
        yield Check("image", self._check_image)
        if target.platform == "cuda" and not target.engine:
            yield Check("driver", self._check_driver)

    def building_checks(self) -> Iterator[Check]:
        """For an engine that builds the image, and does not run it."""
        yield Check("engine", partial(describe_engine, self.target.engine))
        yield Check("image", self._check_image)

    def _check_engine(self) -> str:
        with engine(self.target.engine) as client:
            kind = EngineKind.of(client)
            check_engine(self.target, kind, client.info())
        return f"{kind}, remote" if self.target.engine else str(kind)

    def _check_image(self) -> str:
        stack_files(self.target)
        state = "is here" if self._base() else "will be pulled; offline, use --base"
        return f"{self.target.base} {state}"

    def _check_driver(self) -> str:
        need = CudaNeed.of_image(str(self.target.base), self._base(), self.target.env)
        return check_host_driver(self.target, need)

    def _base(self) -> dict[str, Any] | None:
        with engine(self.target.engine) as client:
            return find(client, str(self.target.base))
