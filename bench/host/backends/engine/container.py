"""A container's settings, each once: for the engine's API and for a `docker run` line."""

import csv
import io
import os
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from docker.types import DeviceRequest, Mount

from bench.host.backends.command import Chunks
from bench.host.backends.engine.client import ENGINE_ERRORS, Engine, EngineKind
from bench.host.backends.engine.images import STACK_LABEL, Files, archive
from bench.host.backends.engine.leftovers import OWNER_LABEL, owner
from bench.host.backends.engine.requirements import require_gpu_support
from bench.host.backends.protocol import NAMELESS_USER
from bench.host.config.target import Target
from bench.host.devices import Passthrough
from bench.model.errors import Exited, InfrastructureError, UsageError
from bench.system.caches import FILES, VOLUME, WORK
from bench.system.plugin_files import plugin_files, plugin_tree

ENDING_SECONDS = 20
"""How long after the end of its output an engine may take to report a container's exit."""


class RunOption(NamedTuple):
    flag: str
    """As `docker run` takes it."""
    key: str
    value: Any
    """As docker-py takes them. The lists of one key are joined."""


def _plain(flag: str, key: str, value: str) -> RunOption:
    return RunOption(f"{flag}={value}", key, value)


def _listed(flag: str, key: str, value: str) -> RunOption:
    return RunOption(f"{flag}={value}", key, [value])


def _fields(*fields: str) -> str:
    """Docker reads --mount and --gpus as a line of CSV."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return line.getvalue()


def _mount(kind: Literal["bind", "volume"], source: str, target: Path) -> RunOption:
    flag = _fields(f"type={kind}", f"source={source}", f"target={target}")
    return RunOption(f"--mount={flag}", "mounts", [Mount(str(target), source, type=kind)])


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
    engine: EngineKind = field(default_factory=EngineKind)
    image_path: str = ""
    """The image's own PYTHONPATH."""
    stack: str = ""
    """The id of the image's stack, if the image keeps compile caches."""
    foreground: bool = False
    """It reads our standard input, and may trace its own processes, for a debugger."""

    def fitted_to(self, client: Engine) -> "Container":
        """With what depends on the engine and on the image, which must be there."""
        config = client.images.get(self.image).attrs["Config"]
        env = dict(each.partition("=")[::2] for each in config.get("Env") or ())
        return replace(
            self,
            engine=EngineKind.of(client),
            image_path=env.get("PYTHONPATH", ""),
            stack=(config.get("Labels") or {}).get(STACK_LABEL, ""),
        )

    def running(self, *command: str) -> "Container":
        return replace(self, command=command)

    def with_files(self, files: Mapping[str, Path]) -> tuple["Container", list[str]]:
        """This container with a folder that has copies of the files, and their paths."""
        folder = f"{FILES}/{len(self.files)}"
        copies = {f"{folder}/{name}": path.absolute() for name, path in files.items()}
        return replace(self, files={**self.files, **copies}), list(copies)

    def with_plugins(self, paths: Sequence[Path]) -> tuple["Container", list[str]]:
        """One in a working copy runs there, where it has all of its package's files."""
        mounted = {path: self._in_a_mount(path) for path in paths}
        others = [path for path in paths if not mounted[path]]
        container, copies = self.with_files(plugin_tree(others))
        return container, [mounted[path] or copies[others.index(path)] for path in paths]

    def _in_a_mount(self, plugin: Path) -> str | None:
        for host, inside in self._binds.items():
            if all(file.resolve().is_relative_to(host) for file in plugin_files(plugin).values()):
                return str(inside / plugin.resolve().relative_to(host))
        return None

    @property
    def env(self) -> dict[str, str]:
        env = self.passthrough.env | self.target.env
        if self.mounts:
            paths = [*map(str, self._binds.values()), env.get("PYTHONPATH", self.image_path)]
            env |= {"PYTHONPATH": ":".join(filter(None, paths))} | NAMELESS_USER
        return env

    @property
    def _binds(self) -> dict[str, Path]:
        return {str(path): WORK / path.name for path in map(Path.resolve, self.mounts)}

    def _run_options(self) -> Iterator[RunOption]:
        target = self.target
        if self.engine.podman:
            # Its init program is often not installed, and its default limit counts threads.
            yield RunOption("--pids-limit=-1", "pids_limit", -1)
        else:
            yield RunOption("--init", "init", True)
        yield _plain("--network", "network_mode", target.network)
        if target.network != "host":
            yield _plain("--hostname", "hostname", "localhost")
        yield _plain("--shm-size", "shm_size", target.shm_size)
        if target.memory:
            yield _plain("--memory", "mem_limit", target.memory)
            yield _plain("--memory-swap", "memswap_limit", target.memory)
        yield from self._privileges()
        if self.foreground:
            yield RunOption("--interactive", "stdin_open", True)
            yield _listed("--cap-add", "cap_add", "CAP_SYS_PTRACE")
        yield from self._devices()
        if self.stack:
            volume = f"accel-bench-cache-{self.stack.removeprefix('sha256:')[:16]}"
            yield _mount("volume", volume, VOLUME)
        for host, inside in self._binds.items():
            yield _mount("bind", host, inside)
        if self.mounts:
            # As the caller, so that nothing in their working copy ends up owned by someone else.
            caller = "0:0" if self.engine.rootless else f"{os.getuid()}:{os.getgid()}"
            yield _plain("--user", "user", caller)
        secrets = target.secret_env
        for name, value in self.env.items():
            shown = name if name in secrets else f"{name}={value}"
            yield RunOption(f"--env={shown}", "environment", [f"{name}={value}"])

    def _privileges(self) -> Iterator[RunOption]:
        options = self.target.security_options
        if not any(option.startswith("no-new-privileges") for option in options):
            options = ["no-new-privileges", *options]
        for option in options:
            yield RunOption(f"--security-opt={option}", "security_opt", [option])
        for capability in self.target.capability_names:
            yield _listed("--cap-add", "cap_add", f"CAP_{capability}")

    def _devices(self) -> Iterator[RunOption]:
        devices = self.passthrough
        for inside, host in devices.nodes.items():
            yield _listed("--device", "devices", host if host == inside else f"{host}:{inside}")
        if not self.engine.rootless:  # There, these numbers would mean other groups, or none.
            yield from (_listed("--group-add", "group_add", str(n)) for n in devices.groups)
        if devices.gpus:
            request = DeviceRequest(device_ids=devices.gpus, capabilities=[["gpu"]])
            flag = _fields(f"device={','.join(devices.gpus)}")
            yield RunOption(f"--gpus={flag}", "device_requests", [request])
        for name in devices.cdi:
            request = DeviceRequest(driver="cdi", device_ids=[name])
            yield RunOption(f"--device={name}", "device_requests", [request])

    def options(self) -> dict[str, Any]:
        """For docker-py's `create`."""
        options: dict[str, Any] = defaultdict(list, use_config_proxy=False)
        for _, key, value in self._run_options():
            options[key] = options[key] + value if isinstance(value, list) else value
        if not self.engine.podman:
            options["security_opt"] = [_with_profile(each) for each in options["security_opt"]]
        return dict(options)

    def docker_run(self, *extra: str) -> list[str]:
        """A secret variable appears without its value, for docker to look up."""
        flags = [option.flag for option in self._run_options()]
        for inside, host in self.files.items():
            if isinstance(host, Path):
                flags.append(f"{_mount('bind', str(host), Path(inside)).flag},readonly")
        words = [word for flag in flags for word in flag.split("=", 1)]
        return ["docker", "run", "--rm", *extra, *words, self.image, *self.command]

    def create(self, client: Engine, name: str) -> Any:
        if self.passthrough.gpus or self.passthrough.cdi:
            require_gpu_support(self.engine, self.target.cdi)
        labels, command = {OWNER_LABEL: owner()}, list(self.command) or None
        return client.containers.create(
            self.image, command, name=name, labels=labels, **self.options()
        )

    def run(self, client: Engine) -> Chunks:
        """Yield standard output and standard error. The container is gone afterwards."""
        name = f"accel-bench-{uuid.uuid4().hex[:12]}"
        try:
            with client.explaining():
                made = self.create(client, name)
                if self.files:
                    with archive({path.lstrip("/"): f for path, f in self.files.items()}) as tar:
                        made.put_archive("/", tar)
                output = client.attach(made.id, self.foreground)
                made.start()
                yield from output
                code = _exit_code(made)
                if code:
                    made.reload()
                    raise Exited(code, made.attrs["State"]["OOMKilled"])
        finally:
            with suppress(*ENGINE_ERRORS, InfrastructureError):
                client.api.remove_container(name, force=True, v=True)


def _exit_code(container: Any) -> int:
    """A connection that is cut looks like the end of the output, but the container runs on."""
    try:
        return int(container.wait(timeout=ENDING_SECONDS)["StatusCode"])
    except ENGINE_ERRORS:
        container.reload()
        raise InfrastructureError(
            "the connection to the engine was lost while the container ran"
        ) from None


def _with_profile(option: str) -> str:
    """Docker's API takes a seccomp profile's text, where its command takes the file's name."""
    name, profile = option[:8], option[8:]
    if name not in ("seccomp=", "seccomp:") or profile in ("unconfined", "builtin"):
        return option
    try:
        return f"seccomp={Path(profile).read_text()}"
    except OSError as error:
        raise UsageError(f"cannot read the seccomp profile {profile}: {error.strerror}") from error
