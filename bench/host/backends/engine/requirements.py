"""Whether an engine can hand over a target's devices and limit its memory."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from bench.host.backends.engine.client import EngineKind
from bench.host.config.target import Target
from bench.host.devices import host_root
from bench.host.devices.leases import passthrough_of, preferred
from bench.model.errors import InfrastructureError

_HOOK = "nvidia-container-runtime-hook"
_CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")


def require_gpu_support(kind: EngineKind, cdi: bool) -> None:
    """Podman passes over a request that it does not know, and starts the container without GPU."""
    if kind.podman and _release(kind) < (5, 4):
        raise InfrastructureError("NVIDIA GPUs need Podman 5.4 or newer, and `cdi: true`")
    if kind.podman and not cdi:
        raise InfrastructureError("Podman needs `cdi: true` to hand over NVIDIA GPUs")


def check_engine(target: Target, kind: EngineKind, info: Mapping[str, Any]) -> None:
    """`info` is the engine's own account of itself."""
    if target.platform == "cuda":
        _check_nvidia(target, kind, info)
    elif kind.rootless and target.platform in ("rocm", "neuron") and not target.engine:
        _check_nodes(target)
    if target.memory and info.get("MemoryLimit") is False:
        raise InfrastructureError(
            "it cannot limit memory. Delegate the cgroup v2 controller, or drop `memory`."
        )


def _check_nvidia(target: Target, kind: EngineKind, info: Mapping[str, Any]) -> None:
    folders = _CDI_FOLDERS if kind.podman else info.get("CDISpecDirs")
    require_gpu_support(kind, target.cdi)
    if target.cdi and not folders:
        raise InfrastructureError("CDI is off. Use Docker 28.3 or newer, or drop `cdi: true`.")
    if target.engine:  # The checks below look at this host's files.
        return
    if target.cdi:
        if not _has_nvidia_specification(folders or ()):
            raise InfrastructureError(
                "no CDI specification names nvidia.com/gpu. Run `nvidia-ctk cdi generate`."
            )
    elif not (shutil.which(_HOOK) or "nvidia" in info.get("Runtimes", {})):
        # From 29.2, Docker itself turns a GPU request into CDI names.
        if not (shutil.which("nvidia-cdi-hook") and folders):
            raise InfrastructureError(
                "it cannot hand over GPUs. Install the NVIDIA Container Toolkit."
            )
        if _release(kind) < (29, 2):
            raise InfrastructureError("only the toolkit's CDI part is here. Set `cdi: true`.")
    elif kind.rootless and not _hook_leaves_cgroups_alone():
        raise InfrastructureError(
            "a rootless engine needs `no-cgroups = true` in the toolkit's config.toml, "
            "or `cdi: true`."
        )


def _hook_leaves_cgroups_alone() -> bool:
    own = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    for folder in (own, host_root() / "etc"):
        with suppress(OSError):
            text = (folder / "nvidia-container-runtime/config.toml").read_text()
            return bool(re.search(r"^\s*no-cgroups\s*=\s*true", text, re.MULTILINE))
    return False


def _release(kind: EngineKind) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", kind.version)[:2]))


def _has_nvidia_specification(folders: Sequence[str]) -> bool:
    files = [file for folder in folders for file in (host_root() / folder.lstrip("/")).glob("*")]
    for file in files:
        with suppress(OSError):
            if b"nvidia.com/gpu" in file.read_bytes():
                return True
    return False


def _check_nodes(target: Target) -> None:
    """A rootless container keeps the caller's user, but none of the groups."""
    devices = preferred(target)
    for node in passthrough_of(target, devices).nodes.values():
        status = Path(node).stat()
        open_to_us = status.st_mode & 0o006 == 0o006 or status.st_uid == os.getuid()
        has_acl = "system.posix_acl_access" in os.listxattr(node)
        if not (open_to_us or (has_acl and os.access(node, os.R_OK | os.W_OK))):
            raise InfrastructureError(
                f"a rootless engine drops your groups. Run `setfacl -m u:$USER:rw {node}`."
            )
