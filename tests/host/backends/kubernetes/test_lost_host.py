"""A host that is cut off, interrupted or killed, on a real cluster of two nodes."""

import json
import signal
import time
from base64 import b64encode

import pytest
import yaml


@pytest.fixture
def network(site, bench, relay_to):
    """The relay on the way to the cluster. As in a cloud, a program hands out brief tokens."""
    relay = relay_to(int((site.folder / "api.port").read_text()))
    config = yaml.safe_load((site.folder / "bench.kubeconfig").read_text())
    (cluster,), (user,) = config["clusters"], config["users"]
    cluster["cluster"] = {
        "server": f"https://127.0.0.1:{relay.port}",
        "certificate-authority-data": b64encode((site.folder / "server.crt").read_bytes()).decode(),
    }
    version = {"apiVersion": "client.authentication.k8s.io/v1"}
    status = user["user"] | {"expirationTimestamp": "2000-01-01T00:00:00Z"}
    answer = json.dumps(version | {"kind": "ExecCredential", "status": status})
    user["user"] = {"exec": version | {"command": "echo", "args": [answer]}}
    bench.env["KUBECONFIG"] = str(bench.write("kubeconfig", json.dumps(config)))
    bench.env["TMPDIR"] = str(bench.write("tmp/.keep", "").parent)
    return relay


@pytest.mark.rig
def test_a_connection_that_keeps_breaking_loses_no_result(site, bench, lab, network, wait_until):
    bench.plugin(
        """
        @provider("all_reduce", name="mine")
        def mine(x, group):
            time.sleep(0.3)
            return x
        """
    )
    lab.matrix(k8s=site.target())
    with lab.running() as process:
        wait_until(lambda: lab.lines("k8s"))
        for _ in range(4):
            network.drop_connections()
            time.sleep(0.7)
        assert lab.state("k8s") == "running"
        network.fall_silent()
        time.sleep(40)  # The runner finishes meanwhile.
        network.recover()
        code, text = lab.finish(process)
    assert code == 0, text
    assert "does not answer" in text
    planned = (lab.out / "k8s/plan.txt").read_text().split()
    assert sorted(json.loads(line)["id"] for line in lab.lines("k8s")) == sorted(planned)
    assert [path.name for path in (bench.folder / "tmp").iterdir()] == [".keep"]


@pytest.mark.rig
def test_a_cluster_that_stays_out_of_reach_ends_both_sides(site, lab, network, wait_until):
    lab.matrix(k8s=site.target({"max_silence": "10s"}, env={"STALL": "1"}))
    with lab.running() as process:
        before = lab.wait_for_stall("k8s")
        network.close()
        code, text = lab.finish(process)
    assert code == 3, text
    assert "has not answered for 10s" in lab.problems("k8s")
    assert "cannot delete the Job" in text
    assert lab.lines("k8s") == before
    wait_until(lambda: site.all("jobs")[0]["status"].get("failed"))


@pytest.mark.rig
def test_an_interrupt_deletes_our_job_and_no_other(site, bench, lab, wait_until):
    lab.matrix(k8s=site.target(env={"STALL": "1"}))
    with bench.start("run", "k8s", *lab.SELECTION, "--out", "other") as other:
        try:
            (theirs,) = wait_until(lambda: site.all("jobs"))
            with lab.running("k8s", command="run") as process:
                before = lab.wait_for_stall("k8s")
                process.send_signal(signal.SIGINT)
                assert lab.finish(process)[0] == 130
            left = [job["metadata"]["uid"] for job in site.all("jobs")]
            assert left == [theirs["metadata"]["uid"]]
            assert lab.lines("k8s") == before
        finally:
            other.terminate()
            lab.finish(other)
    wait_until(lambda: not site.all("pods"), seconds=30)


@pytest.mark.rig
def test_the_pods_of_a_killed_host_end_and_the_next_run_deletes_its_job(site, lab, wait_until):
    lab.matrix(k8s=site.target({"max_silence": "10s"}, nodes=2, env={"STALL": "1"}))
    with lab.running("k8s", command="run") as process:
        lab.wait_for_stall("k8s")
        process.kill()
    wait_until(lambda: site.all("jobs")[0]["status"].get("failed") == 2, seconds=60)
    resumed = lab.resume()
    assert resumed.code == 0, resumed.text
    assert "deleted 1 Job(s)" in resumed.text
    assert not site.all("jobs")
