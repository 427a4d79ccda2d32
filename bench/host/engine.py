"""The connection to a Docker engine, and the containers that dead runs left in it."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import docker
import requests
import urllib3
from docker.credentials.errors import StoreError

from bench.model.errors import InfrastructureError

OWNER_LABEL = "accel-bench.owner"
ENGINE_ERRORS = (
    docker.errors.DockerException,
    StoreError,
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    ConnectionError,
)
_ADVICE = {
    "Permission denied": "Add this user to the docker group, or use a rootless engine.",
    "fetching server API version": "Start Docker or set DOCKER_HOST. `bench run` alone needs none.",
    "could not select device driver": "Install the NVIDIA Container Toolkit, or set `cdi: true`.",
}


@contextmanager
def engine(address: str | None = None) -> Iterator[docker.DockerClient]:
    """Whatever goes wrong with the engine inside this block is an InfrastructureError."""
    try:
        environment = {**os.environ, "DOCKER_HOST": address} if address else None
        client = docker.from_env(timeout=600, environment=environment, use_ssh_client=True)
        try:
            yield client
        finally:
            client.close()
    except ENGINE_ERRORS as error:
        cause = str(getattr(error, "explanation", None) or error)
        advice = next((text for symptom, text in _ADVICE.items() if symptom in cause), "")
        raise InfrastructureError(f"Docker engine: {cause}. {advice}".strip()) from error


def _process_table() -> str:
    """Differs between machines, boots and PID namespaces, and reveals none of them."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return hashlib.sha256(f"{boot}{Path('/proc/self/ns/pid').readlink()}".encode()).hexdigest()[:16]


def _start_time(pid: int | str) -> str | None:
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return None if fields[0] == b"Z" else fields[19].decode()
    return None


def owner() -> str:
    return f"{_process_table()}-{os.getuid()}/{os.getpid()}/{_start_time(os.getpid())}"


def remove_leftovers(client: docker.DockerClient, also_ours: bool = False) -> int:
    """Remove this user's containers whose `bench` process is gone, or is this one."""
    removed, ours = 0, owner().split("/")[0]
    for container in client.api.containers(all=True, filters={"label": OWNER_LABEL}):
        table, _, process = container["Labels"][OWNER_LABEL].partition("/")
        pid, _, started = process.partition("/")
        if table == ours and (
            _start_time(pid) != started or (also_ours and pid == str(os.getpid()))
        ):
            with suppress(docker.errors.APIError):  # Another run may be removing it too.
                client.api.remove_container(container["Id"], force=True, v=True)
                removed += 1
    return removed
