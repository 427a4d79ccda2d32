"""Whether the NVIDIA driver suits a stack's CUDA version."""

import re
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.host.devices import cuda
from bench.host.devices.base import Remark
from bench.host.devices.leases import preferred
from bench.model.errors import InfrastructureError

if TYPE_CHECKING:
    from bench.host.config.target import Target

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
    branch, wanted = int(driver.partition(".")[0]), need.version
    oldest = OLDEST_DRIVERS.get(_numbers(wanted)[0], max(_NEWEST_CUDA))
    native = min(
        (b for b, newest in _NEWEST_CUDA.items() if _numbers(newest) >= _numbers(wanted)), default=0
    )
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


def check_host_driver(target: "Target", need: CudaNeed) -> str:
    gpu = preferred(target)[0].name
    return check_driver(cuda.driver_version(), gpu, need)


def _numbers(version: str) -> list[int]:
    return list(map(int, version.split(".")))
