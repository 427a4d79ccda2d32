import os

import pytest

from bench.host.backends.engine.container import Container
from bench.host.config.target import Target
from bench.host.devices import choices, cuda, rocm
from bench.host.devices.leases import lease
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
    assert {len({d.uuid for d in pair}) for pair in choices("rocm", "gfx942", 2)} == {2}
    assert minors(choices("rocm", "gfx942", 8)[0]) == list(range(128, 192, 8))
    assert devices[0].name == "MI308X, 1 of 4 partitions"
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "4,5")
    warnings = []
    with lease(Target(platform="rocm", base="b", devices=2), warnings.append) as leased:
        assert minors(leased) == [136, 137]
    assert "devices 4, 5 share a chip" in warnings[0]
    with pytest.raises(InfrastructureError, match="narrowed by ROCR_VISIBLE_DEVICES"):
        choices("rocm", "gfx942", [0])


@pytest.mark.parametrize(
    ("masks", "numbers"),
    [
        ({"CUDA_VISIBLE_DEVICES": "3,1"}, [3, 1]),
        ({"CUDA_VISIBLE_DEVICES": "3", "HIP_VISIBLE_DEVICES": "2"}, [2]),
        ({"ROCR_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "1"}, [3]),
        (
            {"ROCR_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "2,3", "SLURM_JOB_ID": "1"},
            [2, 3],
        ),
        ({"ROCR_VISIBLE_DEVICES": "GPU-00000000000000a2,0"}, [2, 0]),
        ({"HIP_VISIBLE_DEVICES": "1,7,2"}, [1]),
    ],
)
def test_rocm_masks_apply_as_in_the_runtime(bench, monkeypatch, masks, numbers):
    for n in range(4):
        facts = "simd_count 4\ngfx_target_version 90402\ndevice_id 1\n"
        facts += f"drm_render_minor {128 + 8 * n}\nunique_id {0xA0 + n}\n"
        bench.write(f"sys/class/kfd/kfd/topology/nodes/{n}/properties", facts)
    for name, value in (masks | {"BENCH_HOST_ROOT": str(bench.folder)}).items():
        monkeypatch.setenv(name, value)
    assert [device.index for (device,) in choices("rocm", "", 1)[: len(numbers)]] == numbers
    with pytest.raises(InfrastructureError, match="narrowed by"):
        choices("rocm", "", len(numbers) + 1)


@pytest.mark.parametrize(
    ("kind", "count", "firsts"),
    [("Trn1", 4, {0, 4}), ("Trn2", 1, set(range(8))), ("Inf2", 3, set(range(6)))],
)
def test_neuron_chips_come_in_connected_sets(bench, monkeypatch, kind, count, firsts):
    for n in range(8):
        bench.write(f"dev/neuron{n}", "")
        folder = f"sys/devices/virtual/neuron_device/neuron{n}"
        bench.write(f"{folder}/info/architecture/instance_type", kind)
    monkeypatch.setenv("BENCH_HOST_ROOT", str(bench.folder))
    assert {chips[0].index for chips in choices("neuron", "", count)} == firsts
    with pytest.raises(InfrastructureError, match="consecutive"):
        choices("neuron", "", [0, 2])


@pytest.fixture
def one_gpu_of_three_in_mig_mode(bench, monkeypatch):
    script = """\
        #!/bin/sh
        if [ "$1" = -L ]; then
            echo "GPU 0: NVIDIA H100 (UUID: GPU-aa11)"
            echo "GPU 1: NVIDIA H100 (UUID: GPU-aa22)"
            echo "  MIG 3g.40gb     Device  0: (UUID: MIG-cc11)"
            echo "  MIG 1g.10gb     Device  1: (UUID: MIG-cc22)"
            echo "GPU 2: NVIDIA H100 (UUID: GPU-bb11)"
        else
            printf '%s, NVIDIA H100, 9.0\\n' '0, GPU-aa11' '1, GPU-aa22' '2, GPU-bb11'
        fi
        """
    bench.write("nvidia-smi", script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{bench.folder}:{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("mask", "count", "handles"),
    [
        ("0,1,2", 2, {"GPU-aa11", "GPU-bb11"}),
        ("1", 1, {"MIG-cc11", "MIG-cc22"}),
        ("MIG-cc22", 1, {"MIG-cc22"}),
        ("GPU-b,GPU-aa,0", 1, {"GPU-bb11"}),
        ("0,-1,2", 1, {"GPU-aa11"}),
    ],
)
def test_cuda_masks_and_mig(one_gpu_of_three_in_mig_mode, monkeypatch, mask, count, handles):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", mask)
    assert {device.handle for option in choices("cuda", "", count) for device in option} == handles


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
