import os

import pytest

from bench.host.container import Container
from bench.host.hardware import choices, cuda, rocm
from bench.host.hardware.leases import lease
from bench.host.matrix import Target
from bench.model.errors import InfrastructureError


@pytest.fixture
def recorded(tmp_path, public_data, monkeypatch):
    def host(name):
        topology = tmp_path / "sys/class/kfd/kfd/topology"
        topology.parent.mkdir(parents=True)
        topology.symlink_to(public_data / "kfd" / name)
        monkeypatch.setenv("BENCH_HOST_ROOT", str(tmp_path))
        return rocm.detect(tmp_path)

    return host


def minors(devices):
    return [int(device.handle.removeprefix("/dev/dri/renderD")) for device in devices]


def test_mi210(recorded):
    devices = recorded("mi210")
    assert minors(devices) == list(range(128, 136))
    assert {(device.arch, device.name) for device in devices} == {("gfx90a", "MI210")}
    with pytest.raises(InfrastructureError, match=r"asks for 2 gfx942 devices.*0 \(gfx90a\)"):
        choices("rocm", "gfx942", 2)


def test_partitioned_mi308(recorded, monkeypatch):
    devices = recorded("mi308-partitioned")
    assert minors(devices) == [128 + 8 * chip + part for chip in range(8) for part in range(4)]
    assert {device.arch for device in devices} == {"gfx942"}
    assert minors(choices("rocm", "gfx942", [9, 4])[0]) == [145, 136]
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "4,5")
    assert minors(choices("rocm", "gfx942", 2)[0]) == [136, 137]
    with pytest.raises(InfrastructureError, match="narrowed by ROCR_VISIBLE_DEVICES"):
        choices("rocm", "gfx942", [0])


@pytest.fixture
def four_gpus(bench, monkeypatch):
    rows = "\n".join(f"{n}, GPU-test{os.getpid()}-{n}, NVIDIA H100, 9.0" for n in range(4))
    bench.write("nvidia-smi", f"#!/bin/sh\necho '{rows}'\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{bench.folder}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return Target(platform="cuda", arch="sm_90", base="b", devices=2)


def test_two_runs_get_different_gpus(four_gpus):
    with lease(four_gpus, print) as first, lease(four_gpus, print) as second:
        assert [device.index for device in first + second] == [0, 1, 2, 3]


@pytest.mark.parametrize("cdi", [False, True])
def test_nvidia_gpus_are_requested_by_uuid(four_gpus, tmp_path, cdi):
    (device,) = choices("cuda", "sm_90", [2])[0]
    container = Container("image", four_gpus, cuda.passthrough([device], tmp_path, cdi))
    (request,) = container.options()["device_requests"]
    name = f"nvidia.com/gpu={device.handle}" if cdi else device.handle
    assert (request["Driver"], request["DeviceIDs"]) == ("cdi" if cdi else "", [name])
    assert any(name in word for word in container.docker_run())


def test_doctor_names_the_cause_and_the_cure(bench, root):
    env = {"BENCH_HOST_ROOT": str(bench.folder), "DOCKER_HOST": f"unix://{bench.folder}/none.sock"}
    outcome = bench("doctor", "rocm-mi300", "--matrix", root / "matrix.yaml", env=env)
    assert outcome.code == 3
    assert "modprobe amdgpu" in outcome.text
    assert "Start Docker" in outcome.text
    assert bench("doctor", env=env).code == 0
