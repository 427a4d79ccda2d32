"""What `bench doctor` concludes about engines and drivers."""

import os
import re

import pytest

from bench.host.backends.engine.client import EngineKind
from bench.host.backends.engine.requirements import check_engine
from bench.host.config.target import Target
from bench.host.devices.base import Remark
from bench.host.devices.driver import CudaNeed, check_driver
from bench.model.errors import InfrastructureError

PODMAN, OLD_PODMAN = EngineKind(True, version="5.8.2"), EngineKind(True, version="4.9.3")
DOCKER_28, DOCKER_29 = EngineKind(version="28.3.1"), EngineKind(version="29.3.0")
CDI_ON = {"CDISpecDirs": ["/etc/cdi"]}


def verdict(check, *arguments):
    try:
        check(*arguments)
    except Remark as remark:
        return f"note: {remark}"
    except InfrastructureError as error:
        return f"fail: {error}"
    return "ok"


@pytest.mark.parametrize(
    ("kind", "info", "cdi", "files", "expected"),
    [
        (PODMAN, {}, True, ["etc/cdi/nvidia.yaml"], "ok"),
        (PODMAN, {}, True, [], "nvidia-ctk cdi generate"),
        (PODMAN, {}, False, ["nvidia-container-runtime-hook"], "Podman needs `cdi: true`"),
        (OLD_PODMAN, {}, True, ["etc/cdi/nvidia.yaml"], "Podman 5.4"),
        (DOCKER_28, {}, True, [], "CDI is off"),
        (DOCKER_28, {}, False, ["nvidia-container-runtime-hook"], "ok"),
        (EngineKind(rootless=True), {}, False, ["nvidia-container-runtime-hook"], "no-cgroups"),
        (DOCKER_28, CDI_ON, False, ["nvidia-cdi-hook"], "Set `cdi: true`"),
        (DOCKER_29, CDI_ON, False, ["nvidia-cdi-hook"], "ok"),
        (DOCKER_29, CDI_ON, False, [], "Install the NVIDIA Container Toolkit"),
    ],
)
def test_whether_an_engine_can_hand_over_gpus(bench, monkeypatch, kind, info, cdi, files, expected):
    for name in files:
        bench.write(name, "kind: nvidia.com/gpu").chmod(0o755)
    for name in ("PATH", "BENCH_HOST_ROOT"):
        monkeypatch.setenv(name, str(bench.folder))
    found = verdict(check_engine, Target(platform="cuda", base="b", cdi=cdi), kind, info)
    assert found == "ok" if expected == "ok" else expected in found


@pytest.mark.parametrize(("mode", "expected"), [(0o660, "fail: a rootless"), (0o666, "ok")])
def test_a_group_opens_no_device_to_a_rootless_engine(bench, monkeypatch, mode, expected):
    bench.write("dev/neuron0", "").chmod(mode)
    monkeypatch.setenv("BENCH_HOST_ROOT", str(bench.folder))
    monkeypatch.setattr(os, "getuid", lambda: 4321)
    target = Target(platform="neuron", base="b")
    assert verdict(check_engine, target, EngineKind(rootless=True), {}).startswith(expected)


REQUIRES = "NVIDIA_REQUIRE_CUDA=cuda>=13.2 brand=tesla,driver>=535,driver<536"


@pytest.mark.parametrize(
    ("name", "env", "driver", "expected"),
    [
        ("vllm", [REQUIRES], "595.58", "ok"),
        ("vllm", [REQUIRES], "580.65.06", "fail: .* Install driver 595"),
        ("vllm", [REQUIRES], "535.104.05", "note: .* forward compatibility"),
        ("vllm", ["CUDA_VERSION=13.2.0"], "570.86", "fail: .* Install driver 580"),
        ("vllm", ["CUDA_VERSION=12.9.1"], "550.54", "note: .* PTX"),
        ("vllm", ["CUDA_VERSION=12.9.1"], "580.65", "ok"),
        ("pytorch:2.15.0-cuda13.2-runtime", None, "550.54", "fail"),
        ("vllm:v0.34.0", None, "550.54", "note: .* not known"),
    ],
)
def test_whether_a_driver_suits_an_image(name, env, driver, expected):
    need = CudaNeed.of_image(name, env and {"Config": {"Env": env}}, {})
    assert re.match(expected, verdict(check_driver, driver, "NVIDIA H100", need))


def test_doctor_fails_a_driver_that_is_older_than_the_stacks_cuda(bench):
    answers = 'case $1 in *driver*) echo 550.54.15;; *) echo "0, GPU-a, H100, 9.0";; esac'
    bench.write("nvidia-smi", f"#!/bin/sh\n{answers}").chmod(0o755)
    bench.write("python", "#!/bin/sh\necho 13.0").chmod(0o755)
    bench.write("matrix.yaml", "targets: {gpu: {platform: cuda, python: python}}")
    outcome = bench("doctor", "gpu", env={"PATH": f"{bench.folder}:{os.environ['PATH']}"})
    assert (outcome.code, "FAIL  driver: 550.54.15 is older" in outcome.text) == (3, True)
