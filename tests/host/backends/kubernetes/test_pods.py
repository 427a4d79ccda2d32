"""Runs in pods, on a real cluster of two nodes."""

import json
import re

import pytest

SECRET = "correct-horse-battery"
ONE_CASE = ("--op", "all_reduce", "--mode", "eager", "--dtype", "float32")


def test_four_ranks_reduce_over_two_pods_and_a_fault_between_them_is_caught(site, bench, lab):
    bench.write("beside/helper.py", "")
    bench.plugin(
        f"""
        import beside.helper
        assert os.environ["WORD"] == "{SECRET}"
        assert os.environ["TEXT"] == "$(WORD) $$ {{x}}: 'y'"
        assert not os.path.exists("/var/run/secrets")
        assert "CapEff:\\t0000000000000000" in open("/proc/self/status").read()

        @provider("all_reduce", name="within_nodes_only")
        def wrong(x, group):
            dist.all_reduce(x, group=group)
            return x + int(os.environ.get("GROUP_RANK", 0))
        """
    )
    env = {"WORD": SECRET, "TEXT": "$(WORD) $$ {x}: 'y'"}
    lab.matrix(k8s=site.target(nodes=2, world_sizes=[1, 4], env=env, secrets="WORD"))
    words = ("run", "k8s", *ONE_CASE, "--plugin", "plugin.py", "--out", lab.out)
    with bench.start(*words, "--provider", "torch", "--provider", "within_nodes_only") as process:
        text = "".join(iter(lambda: _line_before(process, " runs on "), None))
        (job,) = site.all("jobs")
        code, rest = lab.finish(process)
    assert code == 1, text + rest
    assert SECRET not in json.dumps(job)
    (container,) = job["spec"]["template"]["spec"]["containers"]
    assert re.fullmatch(rf"{site.registry}/lab/accel-bench-cpu@sha256:\w{{64}}", container["image"])
    results = [json.loads(line) for line in lab.lines("k8s")]
    red = {(r["provider"], r["world_size"]) for r in results if r["status"] != "passed"}
    assert red == {("within_nodes_only", 4)}
    across = [r["hosts"] for r in results if (r["provider"], r["world_size"]) == ("torch", 4)]
    assert across
    assert all(sorted(hosts) == ["node1", "node1", "node2", "node2"] for hosts in across)
    assert not site.all("jobs")


def _line_before(process, words):
    line = process.stdout.readline()
    assert line, "the command has ended"
    return None if words in line else line


@pytest.mark.rig
def test_a_tolerant_pod_of_another_user_gets_its_devices_on_the_selected_node(site, bench, lab):
    bench.write("large.bin", "x" * 3_000_000)
    check = "import os, sys; assert os.getuid() == 1234 and os.path.getsize('large.bin') == 3e6; "
    check += "open(sys.argv[1], 'w').write('<testsuite><testcase name=\"t\"/></testsuite>')"
    suite = {"command": ["python3", "-c", check, "{junit}"], "files": "large.bin"}
    settings = {
        "node_selector": {"kubernetes.io/hostname": "node2"},
        "tolerations": [{"key": "reserved", "effect": "NoSchedule"}],
        "device_resource": "aws.amazon.com/neuron",
        "user": 1234,
    }
    lab.matrix(k8s=site.target(settings, devices=2, external={"own": suite}))
    site.kubectl("taint", "node", "node2", "reserved=yes:NoSchedule")
    level = "pod-security.kubernetes.io/enforce"
    site.kubectl("label", "--overwrite", "namespace", "bench", f"{level}=restricted")
    try:
        night = lab.run()
    finally:
        site.kubectl("taint", "node", "node2", "reserved-")
        site.kubectl("label", "--overwrite", "namespace", "bench", f"{level}=baseline")
    assert night.code == 0, night.text
    assert {host for result in night.results("k8s") for host in result.get("hosts", ())} == {
        "node2"
    }
    assert (lab.out / "k8s/external/own.log").exists()


@pytest.mark.rig
def test_a_failure_between_pods_is_reproduced_in_one(site, bench, lab):
    bench.plugin(
        """
        @provider("all_reduce", name="mine")
        def mine(x, group):
            dist.all_reduce(x, group=group)
            return x + int(os.environ.get("GROUP_RANK", 0))
        """
    )
    lab.matrix(k8s=site.target(nodes=2))
    assert bench.run("k8s", *ONE_CASE, "--plugin", "plugin.py", "--provider", "mine").code == 1
    made = bench("repro", "run1", "--out", "bundle")
    assert made.code == 0, made.text
    assert "created the Job bench-repro-" in made.text
    assert list((bench.folder / "bundle").glob("*/repro.py"))
    assert not site.all("jobs")


@pytest.mark.rig
def test_a_nightly_mixes_docker_slurm_and_kubernetes(site, slurm, torch_image, lab, check_junit):
    lab.matrix(
        docker={"base": torch_image},
        slurm={"slurm": {"constraint": "beta"}},
        k8s=site.target(base=torch_image, env={"WRONG": "1"}),  # With its own torch.
    )
    night = lab.run()
    assert night.code == 1, night.text
    assert [bool(night.red(name)) for name in ("docker", "slurm", "k8s")] == [False, False, True]
    assert len({len(night.results(name)) for name in ("docker", "slurm", "k8s")}) == 1
    assert night.environment("slurm")["slurm"]["node"] == "node2"
    assert night.environment("k8s")["image"]["pushed"].startswith(site.registry)
    summary = (lab.out / "summary.md").read_text()
    assert all(name in summary for name in ("docker", "slurm", "k8s"))
    check_junit(lab.out)
