"""On a second, real engine, which shares no folder with us."""

import docker
import pytest

from bench.host.engine import OWNER_LABEL, owner

STALL = {"STALL": "1"}


def test_a_remote_engine_returns_results_and_external_junit(lab, remote, torch_image, check_junit):
    lab.bench.write(
        "own/suite.sh", """echo '<testsuite><testcase name="far"/></testsuite>' > "$1"\n"""
    )
    suite = {"command": "sh own/suite.sh {junit}", "files": "own"}
    lab.matrix(far={"base": torch_image, "engine": remote.address, "external": {"own": suite}})
    lab.bench.env["DOCKER_HOST"] = f"unix://{lab.bench.folder}/no-engine-here"
    outcome = lab.run()
    assert outcome.code == 0, outcome.text
    assert {result["status"] for result in outcome.results("far")} == {"passed"}
    assert "external/own/far[far]" in check_junit(lab.out)
    assert remote.address not in (lab.out / "far/environment.json").read_text()


def test_a_red_case_is_reproduced_on_the_engine_that_ran_it(lab, remote, torch_image):
    lab.matrix(far={"base": torch_image, "engine": remote.address, "env": {"WRONG": "1"}})
    lab.bench.env["DOCKER_HOST"] = f"unix://{lab.bench.folder}/no-engine-here"
    assert lab.run().code == 1
    made = lab.bench("repro", lab.out, "--out", "bug", "--env", "WRONG=1", "--budget", 0)
    assert made.code == 0, made.text
    assert docker.DockerClient(remote.address).images.list("accel-bench-repro")
    (readme,) = (lab.bench.folder / "bug").glob("*/README.md")
    assert remote.address not in readme.read_text()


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

    lab.matrix(far={"base": torch_image, "engine": remote.address})
    resumed = lab.resume()
    assert resumed.code == 0, resumed.text
    assert lab.lines("far")[: len(before)] == before
    assert containers() == bystanders
    for container in bystanders:
        client.api.remove_container(container)
