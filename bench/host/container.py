"""A container's settings, once: as docker-py arguments and as a `docker run` line."""

import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import docker
from docker.types import DeviceRequest, Mount, Ulimit

from bench.host.engine import ENGINE_ERRORS, OWNER_LABEL, owner
from bench.host.hardware import Passthrough
from bench.host.images import Files, archive
from bench.host.matrix import Target
from bench.host.places import Chunks
from bench.model.errors import Exited

WORK = "/work"


@dataclass(frozen=True)
class Container:
    image: str
    target: Target
    passthrough: Passthrough
    command: Sequence[str] = ()
    files: Files = field(default_factory=dict)
    """By their path in the container. They are copied in, so the engine may be remote."""
    mounts: Sequence[Path] = ()
    """Working copies. Each appears under /work, and comes first on PYTHONPATH."""

    def running(self, *command: str) -> "Container":
        return replace(self, command=command)

    def with_file(self, path: Path) -> tuple["Container", str]:
        """This container with a copy of the file, and the copy's path."""
        inside = f"/opt/accel-bench-files/{len(self.files)}/{path.name}"
        return replace(self, files={**self.files, inside: path.absolute()}), inside

    @property
    def env(self) -> dict[str, str]:
        env = self.passthrough.env | self.target.env
        if self.mounts:
            paths = [*self._binds.values(), env.get("PYTHONPATH", "")]
            # As the caller, so that nothing in their working copy ends up owned by root.
            env |= {"PYTHONPATH": ":".join(filter(None, paths)), "HOME": "/tmp", "USER": "bench"}
        return env

    @property
    def _binds(self) -> dict[str, str]:
        return {str(path): f"{WORK}/{path.name}" for path in map(Path.resolve, self.mounts)}

    @property
    def _user(self) -> str | None:
        return f"{os.getuid()}:{os.getgid()}" if self.mounts else None

    def _options(self) -> dict[str, Any]:
        devices, requests = self.passthrough, []
        if devices.gpus:
            requests.append(DeviceRequest(device_ids=devices.gpus, capabilities=[["gpu"]]))
        if devices.cdi:
            requests.append(DeviceRequest(driver="cdi", device_ids=devices.cdi))
        return {
            "init": True,
            "network_mode": self.target.network,
            "hostname": None if self.target.network == "host" else "localhost",
            "security_opt": ["no-new-privileges"],
            "shm_size": self.target.shm_size,
            "mem_limit": self.target.memory,
            "memswap_limit": self.target.memory,
            "ulimits": [Ulimit(name="memlock", soft=-1, hard=-1)] if requests else None,
            "devices": [f"{host}:{inside}:rw" for inside, host in devices.nodes.items()],
            "group_add": [str(group) for group in devices.groups],
            "device_requests": requests,
            "mounts": [Mount(inside, host, type="bind") for host, inside in self._binds.items()],
            "user": self._user,
            "environment": self.env,
            "use_config_proxy": False,
        }

    def docker_run(self, *extra: str) -> list[str]:
        """A secret variable appears without its value, for docker to look up."""
        devices, target = self.passthrough, self.target
        words = ["docker", "run", "--rm", "--init", *extra, "--network", target.network]
        words += ["--hostname", "localhost"] if target.network != "host" else []
        words += ["--security-opt", "no-new-privileges", "--shm-size", target.shm_size]
        words += (
            ["--memory", target.memory, "--memory-swap", target.memory] if target.memory else []
        )
        words += ["--ulimit", "memlock=-1"] if devices.gpus or devices.cdi else []
        words += ["--gpus", f'"device={",".join(devices.gpus)}"'] if devices.gpus else []
        words += ["--user", self._user] if self._user else []
        nodes = [
            host if host == inside else f"{host}:{inside}" for inside, host in devices.nodes.items()
        ]
        shown = [
            f"{host}:{inside}:ro" for inside, host in self.files.items() if isinstance(host, Path)
        ]
        for flag, values in {
            "--device": [*nodes, *devices.cdi],
            "--group-add": map(str, devices.groups),
            "--volume": [*(f"{host}:{inside}" for host, inside in self._binds.items()), *shown],
            "--env": [k if k in target.secret_env else f"{k}={v}" for k, v in self.env.items()],
        }.items():
            words += [word for value in values for word in (flag, value)]
        return [*words, self.image, *self.command]

    def run(self, client: docker.DockerClient) -> Chunks:
        """Yield standard output and standard error. The container is gone afterwards."""
        name = f"accel-bench-{uuid.uuid4().hex[:12]}"
        try:
            labels = {OWNER_LABEL: owner()}
            command = list(self.command) or None
            made = client.containers.create(
                self.image, command, name=name, labels=labels, **self._options()
            )
            if self.files:
                with archive({path.lstrip("/"): f for path, f in self.files.items()}) as tar:
                    made.put_archive("/", tar)
            output = made.attach(stream=True, demux=True)
            made.start()
            yield from output
            code = made.wait()["StatusCode"]
            made.reload()
            if code:
                raise Exited(code, made.attrs["State"]["OOMKilled"])
        finally:
            with suppress(*ENGINE_ERRORS):
                client.api.remove_container(name, force=True, v=True)
