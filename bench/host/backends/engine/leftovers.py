"""Finds and removes the containers that dead runs left in an engine."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import docker

from bench.system.process_tree import TICKS, read_process

OWNER_LABEL = "accel-bench.owner"


def _process_table() -> str:
    """Differs between machines, boots and PID namespaces, and reveals none of them."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return hashlib.sha256(f"{boot}{Path('/proc/self/ns/pid').readlink()}".encode()).hexdigest()[:16]


def _start_time(pid: int | str) -> str | None:
    """In clock ticks."""
    process = read_process(f"/proc/{pid}/stat")
    return str(round(process.started * TICKS)) if process and process.state != "Z" else None


def owner() -> str:
    return f"{_process_table()}-{os.getuid()}/{os.getpid()}/{_start_time(os.getpid())}"


def is_abandoned(owned_by: str) -> bool:
    """Whether that `owner` was a process of this user on this host, and is gone."""
    table, _, process = owned_by.partition("/")
    pid, _, started = process.partition("/")
    return table == owner().split("/")[0] and _start_time(pid) != started


def remove_leftovers(client: docker.DockerClient, also_ours: bool = False) -> int:
    """Remove this user's containers whose `bench` process is gone, or is this one."""
    removed = 0
    for container in client.api.containers(all=True, filters={"label": OWNER_LABEL}):
        owned_by = container["Labels"][OWNER_LABEL]
        if is_abandoned(owned_by) or (also_ours and owned_by == owner()):
            with suppress(docker.errors.APIError):  # Another run may be removing it too.
                client.api.remove_container(container["Id"], force=True, v=True)
                removed += 1
    return removed
