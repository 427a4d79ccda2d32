"""On a real engine."""

import io
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from bench.host.backends.engine.client import EngineKind
from bench.host.backends.engine.client import engine as connect
from bench.host.backends.engine.container import Container
from bench.host.config.target import Target
from bench.host.devices import Passthrough

ONE_CASE = ("--case", "all_reduce/torch/float16/eager/tp2/2x7168-normal")


@pytest.fixture
def lab(bench, torch_image):
    """A matrix, on a host whose device nodes are stand-ins."""
    for number, minor in enumerate((128, 136, 144), start=2):
        facts = f"simd_count 4\ngfx_target_version 90402\ndevice_id 1\ndrm_render_minor {minor}\n"
        bench.write(f"host/sys/class/kfd/kfd/topology/nodes/{number}/properties", facts)
    for chip in range(3):
        folder = f"host/sys/devices/virtual/neuron_device/neuron{chip}"
        bench.write(f"{folder}/info/architecture/instance_type", "Trn1\n")
    (bench.folder / "host/dev/dri").mkdir(parents=True)
    for name in (
        "kfd",
        *(f"dri/renderD{m}" for m in (128, 136, 144)),
        *(f"neuron{n}" for n in range(3)),
    ):
        (bench.folder / "host/dev" / name).symlink_to("/dev/zero")
    bench.env["BENCH_HOST_ROOT"] = str(bench.folder / "host")
    bench.write(
        "matrix.yaml",
        f"""
        defaults: {{base: "{torch_image}"}}
        targets:
          cpu: {{platform: cpu, env: {{A: 1, B: OFF, C: 010, D: "$(x); 'y'"}}}}
          small: {{platform: cpu, memory: 900m}}
          amd: {{platform: rocm, arch: gfx942, devices: [0, 2]}}
          trn: {{platform: neuron, arch: trn1, devices: 2}}
          nvidia: {{platform: cuda}}
          upgrade:
            platform: cpu
            packages: [torch==1.0]
            wheelhouse: {os.environ["BENCH_WHEELHOUSE"]}
        """,
    )
    return bench


def test_the_dockerfiles_pass_hadolint(root):
    hadolint = Path(sys.executable).with_name("hadolint")
    subprocess.run([hadolint, *root.glob("images/*.Dockerfile")], check=True)


@pytest.mark.slow
def test_every_platform_builds_and_an_unchanged_image_is_not_rebuilt(lab):
    first = lab("build", "amd", "trn", "nvidia", "cpu")
    assert first.code == 0, first.text
    again = lab("build", "amd", "trn", "nvidia", "cpu")
    assert "Step" not in again.text
    assert all(line in first.text for line in again.text.splitlines())


@pytest.mark.slow
def test_a_harness_edit_rebuilds_one_layer(lab, root, engine):
    before = engine.images.get(lab("build", "cpu").text.split()[-1]).attrs["RootFS"]["Layers"]
    for name in ("bench", "images"):
        shutil.copytree(root / name, lab.folder / name)
    lab.write("bench/edit.py", f"# {lab.folder}")
    after = engine.images.get(lab("build", "cpu").text.split()[-1]).attrs["RootFS"]["Layers"]
    assert before[:-1] == after[:-1]
    assert before[-1] != after[-1]


@pytest.mark.slow
def test_a_package_cannot_replace_the_vendors_torch(lab):
    outcome = lab("build", "upgrade")
    assert outcome.code == 3
    assert "(constraint) torch==2.13.0" in outcome.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "nodes", "refusal"),
    [
        ("amd", ["/dev/dri/renderD128", "/dev/dri/renderD144", "/dev/kfd"], "not a rocm build"),
        ("trn", ["/dev/neuron0", "/dev/neuron1"], "no Neuron device"),
    ],
)
def test_exactly_the_asked_nodes_arrive_and_stand_ins_do_not_pass(
    lab, check_junit, target, nodes, refusal
):
    listing = "find /dev -name kfd -o -name 'render*' -o -name 'neuron*'"
    seen = lab("shell", target, "--", "sh", "-c", listing).text
    assert sorted(line for line in seen.splitlines() if line.startswith("/dev/")) == nodes

    plugin = lab.plugin('provider("all_reduce", name="mine")(None)')
    outcome = lab.run(target, "cpu", *ONE_CASE, "--plugin", plugin)
    assert outcome.code == 3
    assert refusal in outcome.junit_errors(target)[0]
    assert [result["status"] for result in outcome.results("cpu")] == ["passed"]
    check_junit(outcome.out)


def test_the_container_is_closed_and_gets_the_env_as_typed(lab):
    plugin = lab.plugin(
        """
        import shutil, socket
        assert [os.environ[name] for name in "ABCD"] == ["1", "OFF", "010", "$(x); 'y'"]
        assert "FROM_THE_HOST" not in os.environ
        assert not os.path.exists("/var/run/docker.sock")
        assert os.listdir("/sys/class/net") == ["lo"]
        assert shutil.disk_usage("/dev/shm").total >= 16 << 30
        assert "NoNewPrivs:\\t1" in open("/proc/self/status").read()
        provider("all_reduce", name="mine")(lambda x, group: x)
        """
    )
    selection = ("cpu", "--plugin", plugin, "-k", "mine/float32/eager/tp1/8-")
    outcome = lab.run(*selection, env={"FROM_THE_HOST": "1"})
    assert outcome.code == 0, outcome.text
    assert outcome.environment("cpu")["image"]["base_id"].startswith("sha256:")
    assert {path.stat().st_uid for path in outcome.out.rglob("*")} == {os.getuid()}

    line = lab("plan", *selection).text.splitlines()[-1]
    by_hand = subprocess.run(shlex.split(line), capture_output=True, text=True, check=True)
    assert "passed   all_reduce/mine/" in by_hand.stdout


@pytest.mark.slow
def test_the_printed_line_and_the_api_make_the_same_container(lab):
    profile = lab.write("profile.json", '{"defaultAction":"SCMP_ACT_ALLOW"}')
    target = Target(
        platform="cpu",
        base="b",
        memory="1g",
        env={"A": "x=1, 'y'", "API_TOKEN": "opensesame", "URL": "https://me:hunter2@index"},
        capabilities=["ipc_lock"],
        security_options=[f"seccomp={profile}", "label=disable"],
    )
    devices = Passthrough({"/dev/kfd": "/dev/zero", "/dev/null": "/dev/null"}, [44], ["a", "b"])
    mount = lab.write("with, comma/module.py", "").parent
    image = lab("build", "cpu").text.split()[-1]
    with connect() as client:
        container = Container(image, target, devices, ["true"], mounts=[mount]).fitted_to(client)
        words = container.docker_run()
        assert not any(secret in " ".join(words) for secret in ("opensesame", "hunter2"))
        create, env = ["docker", "create", *words[3:]], os.environ | target.secret_env
        by_line = client.containers.get(subprocess.check_output(create, env=env, text=True).strip())
        by_api = container.create(client, f"accel-bench-test-{os.getpid()}")
        for each in (by_line, by_api):
            each.remove()

    def settings(made):
        config = {key: made.attrs["Config"][key] for key in ("Hostname", "User", "Cmd", "Image")}
        host = {k: v for k, v in made.attrs["HostConfig"].items() if v and k != "RestartPolicy"}
        return without_blanks(host | config | {"Env": sorted(made.attrs["Config"]["Env"])})

    assert settings(by_line) == settings(by_api)
    assert {"CapAdd", "SecurityOpt", "Mounts", "DeviceRequests"} <= settings(by_api).keys()


def without_blanks(value):
    if isinstance(value, dict):
        return {key: without_blanks(each) for key, each in value.items() if each}
    return list(map(without_blanks, value)) if isinstance(value, list) else value


def test_a_rootless_engine_gets_no_limit_group_or_user_that_it_cannot_map(tmp_path):
    target, devices = Target(platform="cuda", base="b"), Passthrough(groups=[44], gpus=["a"])
    container = Container("i", target, devices, mounts=[tmp_path], engine=EngineKind(rootless=True))
    assert container.options()["user"] == "0:0"
    assert not {"ulimits", "group_add", "cap_add"} & container.options().keys()


@pytest.mark.slow
def test_a_base_with_its_own_user_and_path_builds_despite_a_broken_credential_helper(
    lab, engine, torch_image
):
    dockerfile = f"FROM {torch_image}\nENV PYTHONPATH=/opt/vendor\nUSER 1234\n"
    engine.images.build(
        fileobj=io.BytesIO(dockerfile.encode()), tag="accel-bench-test-user", rm=True
    )
    lab.write("docker/config.json", '{"credHelpers": {"registry.example": "absent"}}')
    lab.write("kernels/empty.py", "")
    words = ("shell", "cpu", "--base", "accel-bench-test-user", "--mount", "kernels")
    env = {"DOCKER_CONFIG": str(lab.folder / "docker")}
    outcome = lab(*words, "--", "printenv", "PYTHONPATH", env=env)
    assert outcome.text.splitlines()[-1] == "/work/kernels:/opt/vendor"


@pytest.mark.slow
def test_a_working_copy_is_mounted_without_a_build(lab):
    lab("build", "cpu")
    lab.write("kernels/my_kernels.py", "reduce = lambda x, group: x")
    plugin = lab.plugin('import my_kernels\nprovider("all_reduce", name="mine")(my_kernels.reduce)')
    outcome = lab.run(
        "cpu", "--mount", "kernels", "--plugin", plugin, "-k", "mine/float32/eager/tp1/8-"
    )
    assert outcome.code == 0, outcome.text
    assert "building" not in outcome.text


@pytest.mark.slow
def test_a_rank_that_runs_out_of_memory_costs_one_case(lab):
    plugin = lab.plugin(
        """
        @provider("all_reduce", name="greedy")
        def greedy(x, group):
            return torch.ones(1 << 30) if x.shape == (2, 7168) else x
        """
    )
    outcome = lab.run("small", "--plugin", plugin, "-k", "greedy/float16/eager/tp1")
    assert outcome.code == 1, outcome.text
    assert [result["status"] for result in outcome.results("small")] == [
        "error",
        "passed",
        "passed",
    ]
    assert "SIGKILL" in outcome.red("small")[0]["message"]


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_through_nox_leaves_junit_and_no_container(
    lab, root, engine, check_junit, signal_number
):
    out, before = lab.folder / "out", set(engine.containers.list(all=True, ignore_removed=True))
    command = ["-m", "nox", "-f", root / "noxfile.py", "-s", "cpu", "--", "--suite", "full"]
    with subprocess.Popen(
        [
            sys.executable,
            *command,
            "--mode",
            "eager",
            "--op",
            "all_reduce",
            "--repeat",
            "50",
            "--out",
            out,
        ],
        env=lab.env | {"BENCH_MATRIX": str(lab.folder / "matrix.yaml")},
        stdout=subprocess.PIPE,
        text=True,
    ) as nox:
        next(line for line in nox.stdout if "cases on" in line)
        ours = set(engine.containers.list(all=True, ignore_removed=True)) - before
        nox.send_signal(signal_number)
        try:
            nox.communicate(timeout=120)
        finally:
            nox.terminate()
    assert nox.returncode == 130
    assert ours - set(engine.containers.list(all=True, ignore_removed=True))
    assert any(name.startswith("infrastructure/") for name in check_junit(out))


def test_a_missing_engine_is_exit_3_with_a_junit_error(bench, root, check_junit):
    env = {"DOCKER_HOST": f"unix://{bench.folder}/none.sock"}
    outcome = bench.run("cpu", "--matrix", root / "matrix.yaml", env=env)
    assert outcome.code == 3
    assert len(outcome.junit_errors("cpu")) == len(check_junit(outcome.out)) == 3
