"""On a second, real engine, which shares no folder with us."""

import threading
import time
from contextlib import closing

import docker
import pytest

from bench.host.backends.engine.client import engine
from bench.host.backends.engine.container import Container
from bench.host.backends.engine.leftovers import OWNER_LABEL, owner, remove_leftovers
from bench.host.config.target import Target
from bench.host.devices import Passthrough
from bench.model.errors import InfrastructureError

STALL = {"STALL": "1"}


def test_an_engine_over_ssh_returns_results_and_external_junit(
    lab, reach, torch_image, check_junit
):
    address, _ = reach("ssh")
    lab.bench.write(
        "own/suite.sh", """echo '<testsuite><testcase name="far"/></testsuite>' > "$1"\n"""
    )
    suite = {"command": "sh own/suite.sh {junit}", "files": "own"}
    lab.matrix(far={"base": torch_image, "engine": address, "external": {"own": suite}})
    outcome = lab.run()
    assert outcome.code == 0, outcome.text
    assert {result["status"] for result in outcome.results("far")} == {"passed"}
    assert "external/own/far[far]" in check_junit(lab.out)
    assert address not in (lab.out / "far/environment.json").read_text()


@pytest.mark.slow
def test_a_red_case_is_reproduced_over_tls_where_it_ran(lab, remote, reach, torch_image):
    address, _ = reach("tls")
    lab.matrix(far={"base": torch_image, "engine": address, "env": {"WRONG": "1"}})
    assert lab.run().code == 1
    made = lab.bench("repro", lab.out, "--out", "bug", "--env", "WRONG=1", "--budget", 0)
    assert made.code == 0, made.text
    assert docker.DockerClient(remote.address).images.list("accel-bench-repro")
    (readme,) = (lab.bench.folder / "bug").glob("*/README.md")
    assert address not in readme.read_text()


@pytest.mark.rig
@pytest.mark.parametrize("way", ["ssh", "tls", "podman"])
def test_a_breakpoint_stops_on_any_engine(lab, torch_image, at_a_terminal, request, way):
    fixture = request.getfixturevalue("podman" if way == "podman" else "reach")
    address = fixture if way == "podman" else fixture(way)[0]
    lab.matrix(far={"base": torch_image, "engine": address})
    body = 'provider("all_reduce", name="stops")(lambda x, group: breakpoint() or x.clone())'
    words = ["--plugin", lab.bench.plugin(body, "stops.py"), "--debug"]
    with at_a_terminal("far", *words, "--case=all_reduce/stops/float32/eager/tp1/8-normal") as user:
        user.until("(Pdb)")
        assert "42" in user.ask("p 6 * 7")
        user.type("continue")
        assert user.exit_code() == 0


@pytest.mark.slow
def test_each_way_to_miss_an_engine_gets_its_own_advice(lab, reach, remote):
    def advice(address, **env):
        lab.matrix(far={"base": "any", "engine": address})
        outcome = lab.bench("doctor", "far", env=env)
        assert (outcome.code, "Start Docker" in outcome.text) == (3, False), outcome.text
        return " ".join(outcome.text.split())

    (ssh, _), (tls, relay) = reach("ssh"), reach("tls")
    lab.bench.write("known_hosts", "")
    assert "Host key verification failed" in advice(ssh)
    assert "cannot start ssh" in advice(ssh, PATH=str(lab.bench.folder))
    assert "hunter2" not in advice("ssh://me:hunter2@node7")
    assert "DOCKER_CERT_PATH" in advice(tls, DOCKER_TLS_VERIFY="", DOCKER_CERT_PATH="")
    relay.close()
    assert "Connection refused. Check the address" in advice(tls)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("bench.host.backends.engine.client.PING_SECONDS", 0.2)
    monkeypatch.setattr("bench.host.backends.engine.client.SILENCE_SECONDS", 3.0)
    monkeypatch.setattr("bench.host.backends.engine.container.ENDING_SECONDS", 1)


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["ssh", "tls"])
@pytest.mark.parametrize("mishap", ["drop_connections", "fall_silent"])
def test_a_cut_connection_ends_the_wait_for_output(
    reach, remote, bench, torch_image, impatient, monkeypatch, transport, mishap
):
    address, relay = reach(transport)
    for name, value in bench.env.items():
        monkeypatch.setenv(name, value)
    container = Container(torch_image, Target(platform="cpu", base="b"), Passthrough())
    with engine(address) as client:
        output = container.running("sh", "-c", "echo so far; sleep 100").run(client)
        assert next(output) == (b"so far\n", None)
        getattr(relay, mishap)()
        with pytest.raises(InfrastructureError, match="connection to the engine was lost"):
            next(output)
    with closing(docker.DockerClient(remote.address)) as client:
        assert remove_leftovers(client, also_ours=True) == (mishap == "fall_silent")


@pytest.mark.rig
@pytest.mark.parametrize("transport", ["ssh", "tls"])
@pytest.mark.parametrize("mishap", ["drop_connections", "close", "fall_silent"])
def test_a_cut_connection_is_exit_3_within_a_minute(lab, reach, torch_image, transport, mishap):
    address, relay = reach(transport)
    lab.matrix(far={"base": torch_image, "engine": address, "env": STALL})
    with lab.running("far", command="run") as process:
        before, began = lab.wait_for_stall("far"), time.monotonic()
        getattr(relay, mishap)()
        text = process.communicate(timeout=60)[0]
    print(f"{transport}, {mishap}: ended after {time.monotonic() - began:.0f} s")
    assert (process.returncode, lab.lines("far")) == (3, before)
    assert "connection to the engine was lost" in " ".join(text.split())


@pytest.mark.rig
def test_a_paused_container_is_no_cut_connection(reach, remote, bench, torch_image, monkeypatch):
    address, _ = reach("ssh")
    monkeypatch.setenv("PATH", bench.env["PATH"])
    container = Container(torch_image, Target(platform="cpu", base="b"), Passthrough())
    with engine(address) as client:
        output = container.running("sh", "-c", "echo one; sleep 3; echo two").run(client)
        next(output)
        (running,) = client.containers.list(filters={"label": f"{OWNER_LABEL}={owner()}"})
        running.pause()
        threading.Timer(65, running.unpause).start()
        assert list(output) == [(b"two\n", None)]


def test_podman_builds_runs_and_keeps_caches(lab, podman, torch_image):
    lab.bench.env["DOCKER_HOST"] = podman
    keys = {"capabilities": "IPC_LOCK", "security_options": "seccomp=unconfined"}
    lab.matrix(pod={"base": torch_image, **keys}, gpu={"base": torch_image, "platform": "cuda"})
    outcome = lab.run("pod")
    assert outcome.code == 0, outcome.text
    assert {result["status"] for result in outcome.results("pod")} == {"passed"}
    with engine(podman) as client:
        assert client.containers.list(all=True) == []
        image = outcome.environment("pod")["image"]["id"]
        container = Container(image, Target(platform="cpu", base="b"), Passthrough())
        script = 'echo x >> "$BENCH_COMPILE_CACHE/kept"; cat "$BENCH_COMPILE_CACHE/kept"'
        container = container.fitted_to(client).running("sh", "-c", script)
        assert [list(container.run(client)) for _ in "12"][1] == [(b"x\nx\n", None)]
    assert "engine: Podman" in lab.bench("doctor", "pod").text
    assert "`cdi: true`" in " ".join(lab.bench("doctor", "gpu").text.split())


@pytest.mark.rig
@pytest.mark.parametrize("mishap", ["kill -9", "engine restart"])
def test_results_survive_and_the_next_run_clears_only_our_containers(
    lab, remote, torch_image, mishap
):
    client = docker.DockerClient(remote.address)
    bystanders = {
        client.containers.create(torch_image, "true", labels=labels, network_mode="none").id
        for labels in ({}, {OWNER_LABEL: owner()}, {OWNER_LABEL: "another-host-0/1/1"})
    }

    def containers():
        return {container["Id"] for container in client.api.containers(all=True)}

    lab.matrix(far={"base": torch_image, "engine": remote.address, "env": STALL})
    with lab.running("far", command="run") as process:
        before = lab.wait_for_stall("far")
        process.kill() if mishap == "kill -9" else remote("stop")
        process.communicate(timeout=120)
    if mishap == "engine restart":
        assert process.returncode == 3
        remote.start()
    report = lab.bench("report", lab.out)
    assert (report.code, f"{len(before)} passed" in report.text) == (3, True), report.text
    assert containers() >= bystanders
    assert containers() > bystanders or mishap == "engine restart"

    resumed = lab.resume()
    assert resumed.code == 0, resumed.text
    assert lab.lines("far")[: len(before)] == before
    assert containers() == bystanders
    for container in bystanders:
        client.api.remove_container(container)
