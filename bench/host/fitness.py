"""Whether an engine can hand over a target's devices, and whether the driver suits its stack."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.version import Version

from bench.host.engine import EngineKind
from bench.host.hardware import choices, host_root
from bench.host.hardware.leases import passthrough_of
from bench.host.matrix import Target
from bench.model.errors import InfrastructureError

OLDEST_DRIVERS = {11: 450, 12: 525, 13: 580}
"""By CUDA's major version."""
_NEWEST_CUDA = {
    450: "11.0",
    470: "11.4",
    510: "11.6",
    515: "11.7",
    520: "11.8",
    525: "12.0",
    530: "12.1",
    535: "12.2",
    545: "12.3",
    550: "12.4",
    555: "12.5",
    560: "12.6",
    565: "12.7",
    570: "12.8",
    575: "12.9",
    580: "13.0",
    590: "13.1",
    595: "13.2",
}
"""By driver branch."""
_HOOK = "nvidia-container-runtime-hook"
_CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")


class Remark(Exception):
    """Worth knowing, but no reason to fail the host."""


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
    devices = choices(target.platform, target.arch, target.devices)[0]
    for node in passthrough_of(target, devices).nodes.values():
        status = Path(node).stat()
        open_to_us = status.st_mode & 0o006 == 0o006 or status.st_uid == os.getuid()
        has_acl = "system.posix_acl_access" in os.listxattr(node)
        if not (open_to_us or (has_acl and os.access(node, os.R_OK | os.W_OK))):
            raise InfrastructureError(
                f"a rootless engine drops your groups. Run `setfacl -m u:$USER:rw {node}`."
            )


@dataclass(frozen=True)
class CudaNeed:
    version: str = ""
    """The CUDA that the stack was built for, if that is known."""
    enforced: bool = False
    """NVIDIA's hook starts no container on a driver that is older than this version."""
    compatible_branches: Sequence[int] = ()
    """Older drivers for which the image has forward-compatibility libraries."""

    @classmethod
    def of_image(
        cls, name: str, image: Mapping[str, Any] | None, own_env: Mapping[str, str]
    ) -> "CudaNeed":
        listed = (image["Config"].get("Env") or ()) if image else ()
        env = dict(each.partition("=")[::2] for each in listed) | dict(own_env)
        required = env.get("NVIDIA_REQUIRE_CUDA", "")
        versions = [
            *(demanded := re.findall(r"cuda>=(\d+)\.(\d+)", required)),
            *re.findall(r"^(\d+)\.(\d+)", env.get("CUDA_VERSION", "")),
            *re.findall(r"cu(?:da[-:]?)?(1\d)\.?(\d)", name),
        ]
        return cls(
            ".".join(versions[0]) if versions else "",
            bool(demanded) and not env.get("NVIDIA_DISABLE_REQUIRE"),
            [int(branch) for branch in re.findall(r"driver>=(\d+)", required)],
        )

    @classmethod
    def of_interpreter(cls, python: Path) -> "CudaNeed":
        with suppress(OSError, subprocess.SubprocessError):
            ask = [str(python), "-P", "-c", "import torch; print(torch.version.cuda)"]
            answer = subprocess.run(ask, capture_output=True, text=True, timeout=120, check=True)
            return cls(*re.findall(r"^\d+\.\d+", answer.stdout, re.MULTILINE)[-1:])
        return cls()


def check_driver(driver: str, gpu: str, need: CudaNeed) -> str:
    if not need.version:
        raise Remark(f"{driver}; the stack's CUDA version is not known before its image is here")
    branch, wanted = int(driver.partition(".")[0]), Version(need.version)
    oldest = OLDEST_DRIVERS.get(wanted.major, max(_NEWEST_CUDA))
    native = min((b for b, cuda in _NEWEST_CUDA.items() if Version(cuda) >= wanted), default=0)
    native = native or max(_NEWEST_CUDA) + 1
    if branch >= native:
        return f"{driver}, for CUDA {wanted}"
    older = f"{driver} is older than the stack's CUDA {wanted}"
    if branch in need.compatible_branches and "GeForce" not in gpu:
        raise Remark(f"{older}, so it needs forward compatibility, or driver {native}")
    if branch >= oldest and not need.enforced:
        raise Remark(f"{older}; kernels that come only as PTX will not load")
    least = native if need.enforced else oldest
    raise InfrastructureError(f"{older}. Install driver {least} or newer, or use an older base.")
