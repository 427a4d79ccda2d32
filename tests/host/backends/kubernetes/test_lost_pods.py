"""Pods, runners and nodes that are lost under way, on a real cluster of two nodes."""

import json
import os
import re
import signal
import subprocess

import pytest


def _evict(site, pod):
    body = site.folder / "eviction.json"
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    body.write_text(json.dumps(eviction))
    site.kubectl("create", "--raw", f"/api/v1/namespaces/bench/pods/{pod}/eviction", "-f", body)


def _delete(site, pod):
    site.kubectl("delete", "pod", pod, "--wait=false")


def _delete_at_once(site, pod):
    site.kubectl("delete", "pod", pod, "--force", "--grace-period=0")


def _fill_disk(site, pod):
    site.kubectl("exec", pod, "--", "python3", "-c", "open('/tmp/x', 'wb').write(bytes(1 << 28))")


def _preempt(site, pod):
    (victim,) = site.all("pods")
    site.kubectl("create", "priorityclass", "urgent", "--value=1000")
    (container,) = victim["spec"]["containers"]
    spec = {
        "priorityClassName": "urgent",
        "nodeSelector": {"kubernetes.io/hostname": victim["spec"]["nodeName"]},
        "containers": [{key: container[key] for key in ("name", "image", "resources")}],
    }
    site.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "urgent"}, "spec": spec})


def _delete_job(site, pod):
    site.kubectl("delete", "jobs", "--all")


@pytest.mark.rig
@pytest.mark.parametrize(
    ("harm", "nodes", "victim", "reason"),
    [
        (_delete, 2, 1, "it was deleted"),
        (_delete_at_once, 2, 0, "it was deleted"),
        (_evict, 2, 1, "EvictionByEvictionAPI"),
        (_fill_disk, 1, 0, "Evicted: Pod ephemeral local storage usage exceeds"),
        (_preempt, 1, 0, "PreemptionByScheduler"),
        (_delete_job, 1, 0, "its Job was deleted"),
    ],
)
def test_a_lost_pod_is_named_with_the_reason_and_the_run_resumes(
    site, lab, harm, nodes, victim, reason
):
    limits = {"resources": {"ephemeral-storage": "200Mi", "nvidia.com/gpu": 2}}
    lab.matrix(k8s=site.target(limits, nodes=nodes, env={"STALL": "1"}))
    with lab.running() as process:
        before = lab.wait_for_stall("k8s")
        pod, node = site.pods()[victim]
        harm(site, pod)
        code, text = lab.finish(process)
    assert code == 3, text
    assert f"pod {pod} on {node} was lost: {reason}" in lab.problems("k8s")
    assert lab.lines("k8s") == before
    assert not site.all("jobs")
    resumed = lab.resume()
    assert resumed.code == 0, resumed.text
    assert lab.lines("k8s")[: len(before)] == before


@pytest.mark.rig
def test_a_pod_out_of_memory_has_the_clusters_verdict(site, lab):
    lab.matrix(k8s=site.target(memory="60m"))
    assert lab.run().code == 3
    assert re.search(r"pod \S+ on node\d was lost: OOMKilled, exit code 137", lab.problems("k8s"))


@pytest.mark.rig
@pytest.mark.parametrize(
    ("name", "words"),
    [("KILL", "pod {pod} on {node} was lost: Error, exit code 137"), ("STOP", "({node}) was lost")],
)
def test_a_runner_that_dies_or_hangs_in_a_sound_pod_is_named(site, lab, name, words):
    lab.matrix(k8s=site.target(nodes=2, env={"STALL": "1", "BENCH_SILENCE_SECONDS": "10"}))
    script = "for p in /proc/[0-9]*; do read -r words < $p/cmdline; "
    script += f"case $words in python3-mbench.runner*) kill -{name} ${{p##*/}};; esac; done"
    with lab.running() as process:
        lab.wait_for_stall("k8s")
        pod, node = site.pods()[1]
        site.kubectl("exec", pod, "--", "sh", "-c", script)
        code, text = lab.finish(process)
    assert code == 3, text
    assert words.format(pod=pod, node=node) in lab.problems("k8s")
    assert not site.all("jobs")


def _kubelet(site, node):
    pattern = f"^kubelet .*--root-dir {site.folder}/{node}/"
    return int(subprocess.run(["pgrep", "-f", pattern], capture_output=True, check=True).stdout)


@pytest.mark.rig
def test_a_node_that_hangs_is_named(site, lab):
    lab.matrix(k8s=site.target(nodes=2, env={"STALL": "1"}))
    with lab.running() as process:
        lab.wait_for_stall("k8s")
        pod, node = site.pods()[1]
        kubelet = _kubelet(site, node)
        os.kill(kubelet, signal.SIGSTOP)
        try:
            code, text = lab.finish(process)
        finally:
            os.kill(kubelet, signal.SIGCONT)
            site.kubectl("wait", "--for=condition=Ready", f"node/{node}", "--timeout=60s")
    assert code == 3, text
    assert f"pod {pod} on {node} was lost: NodeNotReady" in lab.problems("k8s")
