"""Jobs that do not start, and what `bench doctor` foresees, on a real cluster of two nodes."""

import re

import pytest


@pytest.mark.rig
@pytest.mark.parametrize(
    ("keys", "settings", "reason"),
    [
        ({"platform": "rocm", "devices": 3}, {}, "Unschedulable: .*2 Insufficient amd.com/gpu"),
        ({}, {"node_selector": {"pool": "absent"}}, "didn't match Pod's node affinity/selector"),
        ({"nodes": 3}, {}, "didn't match pod anti-affinity rules"),
        ({}, {"resources": {"vpc.amazonaws.com/efa": 4}}, "Insufficient vpc.amazonaws.com/efa"),
    ],
)
def test_a_pod_that_stays_pending_has_the_schedulers_reason(site, lab, keys, settings, reason):
    lab.matrix(k8s=site.target({"start_timeout": "8s"} | settings, **keys))
    assert lab.run().code == 3
    assert re.search(f"did not start within 8s; .*{reason}", lab.problems("k8s"))
    assert not site.all("jobs")


@pytest.mark.rig
def test_a_deadline_that_passes_in_the_queue_says_what_the_job_waited_for(site, bench, lab):
    site.kubectl("create", "quota", "none", "--hard=pods=0")
    lab.matrix(k8s=site.target())
    assert bench("build", "k8s").code == 0
    night = lab.run("--deadline", "25s")
    assert night.code == 3
    assert "exceeded quota: none" in " ".join(night.junit_errors("k8s"))
    assert not site.all("jobs")


@pytest.mark.rig
@pytest.mark.parametrize(
    ("keys", "settings", "reason"),
    [
        ({}, {"pull_secrets": []}, "cannot start: Failed: Failed to pull image .*authoriz"),
        ({"capabilities": "IPC_LOCK"}, {}, "cannot start: FailedCreate: .*violates PodSecurity"),
        ({}, {"namespace": "default"}, 'refused: .*cannot list resource "jobs"'),
        ({"env": {"STALL": "1"}}, {"time_limit": "20s"}, "was lost: DeadlineExceeded"),
    ],
)
def test_a_job_that_the_cluster_will_not_run_has_its_reason(site, lab, keys, settings, reason):
    unseen = {"registry": f"{site.registry}/other"}  # The nodes have no image of this name.
    lab.matrix(k8s=site.target(settings | (unseen if "pull" in reason else {}), **keys))
    assert lab.run().code == 3
    assert re.search(reason, lab.problems("k8s"))
    assert not site.all("jobs")


@pytest.mark.rig
def test_a_push_without_a_login_says_so(site, bench, lab):
    lab.matrix(k8s=site.target())
    built = bench("build", "k8s", env={"DOCKER_CONFIG": str(bench.folder), "HOME": "/nowhere"})
    assert built.code == 3
    assert f"docker login {site.registry}" in built.text


@pytest.mark.rig
def test_doctor_asks_the_cluster(site, bench, lab):
    lab.matrix(
        good=site.target(),
        elsewhere=site.target({"namespace": "default"}),
        capable=site.target(capabilities="IPC_LOCK"),
        large=site.target(platform="cuda", devices=4),
    )
    good = bench("doctor", "good")
    assert good.code == 0, good.text
    assert "would take the Job" in good.text
    elsewhere = bench("doctor", "elsewhere")
    assert (elsewhere.code, "may not create jobs" in elsewhere.text) == (3, True)
    assert "would violate PodSecurity" in bench("doctor", "capable").text
    admin = {"KUBECONFIG": str(site.folder / "admin.kubeconfig")}
    assert "0 of the 2 selected nodes" in bench("doctor", "large", env=admin).text
    assert not site.all("jobs")
