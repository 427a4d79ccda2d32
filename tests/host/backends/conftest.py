import os
import shutil
import socket
import subprocess
import sysconfig
import tempfile
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import pytest
import requests


@contextmanager
def _private(script):
    """In a short folder, since a socket's path holds 107 bytes."""
    folder = Path(tempfile.mkdtemp(prefix="rig", dir="/tmp"))

    def control(action, *words):
        command = [script, action, folder, *words]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    control.folder = folder
    try:
        yield control
    finally:
        control("stop")
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def cluster(root, missing):
    if os.geteuid() or not all(map(shutil.which, ("slurmctld", "slurmd", "munged", "ip"))):
        missing("root, and Slurm's daemons")
    with _private(root / "scripts/private-slurm") as control:
        control("start")
        yield control


@pytest.fixture
def slurm(cluster, bench, root):
    """Runs a Slurm command. For `bench`, the real clients are wrapped to enter its namespace."""
    for name in ("sbatch", "squeue", "scancel", "sinfo"):
        script = f'exec "{root}/scripts/private-slurm" exec {cluster.folder} {shutil.which(name)}'
        bench.write(f"bin/{name}", f'#!/bin/sh\n{script} "$@"\n').chmod(0o755)
    bench.env["PATH"] = f"{bench.folder}/bin:{bench.env['PATH']}"
    yield lambda *words: cluster("exec", *words)
    cluster("exec", "scancel", "--me")


@pytest.fixture(scope="session")
def kubernetes(root, missing):
    """Two nodes, whose containers see the packages of this Python at /opt/from-host."""
    programs = ("kubelet", "etcd", "containerd", "docker-registry", "socat", "tini-static", "jq")
    if os.geteuid() or not all(map(shutil.which, programs)):
        missing("root, Kubernetes and a registry; see docs/lab/kubernetes.md")
    with _private(root / "scripts/private-kubernetes") as control:
        control("start", sysconfig.get_path("purelib"))
        yield control


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _copy_image(image, address):
    with subprocess.Popen(["docker", "save", image], stdout=subprocess.PIPE) as saving:
        subprocess.run(["docker", "--host", address, "load"], stdin=saving.stdout, check=True)


def _certificates(folder):
    """An authority, and its certificates for a server and a client, under Docker's names."""

    def issue(certificate, key, *more):
        new = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-subj", f"/CN={certificate}", "-out", certificate, "-keyout", key]
        subprocess.run(["openssl", *new, *files, *more], cwd=folder, check=True)

    issue("ca.pem", "ca.key", "-addext", "keyUsage=keyCertSign")
    signed = ("-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1")
    issue("server.pem", "server.key", *signed)
    issue("cert.pem", "key.pem", *signed)


@pytest.fixture(scope="session")
def remote(root, missing, torch_image, tmp_path_factory):
    """A second engine. It has the base image, and sees neither the tests' folders nor our code."""
    if os.geteuid() or not shutil.which("dockerd"):
        missing("root, and dockerd")
    script = root / "scripts/private-engine"
    with _private(script) as control:
        folder, control.tls_port = control.folder, _free_port()
        _certificates(folder)
        tls = ["--tlsverify", f"--host=tcp://127.0.0.1:{control.tls_port}"]
        tls += [f"--tlscacert={folder}/ca.pem", f"--tlscert={folder}/server.pem"]
        tls += [f"--tlskey={folder}/server.key"]

        def start():
            hide = 'mount -t tmpfs none "$0" && mount -t tmpfs none "$1" && shift && exec "$@"'
            words = [tmp_path_factory.getbasetemp(), root / "bench", script, "start", folder, *tls]
            subprocess.run(["unshare", "--mount", "sh", "-c", hide, *words], check=True)

        control.start, control.address = start, f"unix://{folder}/docker.sock"
        start()
        _copy_image(torch_image, control.address)
        yield control


@pytest.fixture(scope="session")
def sshd(remote, missing, wait_until):
    """The port of a server on whose logins `docker` means the second engine."""
    if not (program := shutil.which("sshd")):
        missing("sshd")
    folder, port = remote.folder, _free_port()
    for name in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / name], check=True)
    settings = [
        f"ListenAddress=127.0.0.1:{port}",
        f"HostKey={folder}/host_key",
        f"AuthorizedKeysFile={folder}/user_key.pub",
        f"SetEnv=DOCKER_HOST={remote.address}",
        f"PidFile={folder}/sshd.pid",
        *("StrictModes=no", "DisableForwarding=yes", "PasswordAuthentication=no"),
    ]
    Path("/run/sshd").mkdir(exist_ok=True)
    options = ["-Df", os.devnull, "-E", folder / "sshd.log", *(f"-o{each}" for each in settings)]
    with subprocess.Popen([program, *options]) as server:
        try:
            wait_until((folder / "sshd.pid").exists)
            yield port
        finally:
            server.terminate()


class Relay:
    """The network between the bench and an engine or a cluster."""

    def __init__(self, port):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self._sockets, self._silent = self._listener.getsockname()[1], [], False
        threading.Thread(target=self._serve, args=[port], daemon=True).start()

    def _serve(self, port):
        with suppress(OSError):
            while True:
                ends = [self._listener.accept()[0], socket.create_connection(("127.0.0.1", port))]
                self._sockets += ends
                for direction in (ends, ends[::-1]):
                    threading.Thread(target=self._carry, args=direction, daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and not self._silent:
                sink.sendall(data)
            if not self._silent:
                sink.shutdown(socket.SHUT_WR)

    def fall_silent(self):
        self._silent = True

    def recover(self):
        self.drop_connections()
        self._silent = False

    def drop_connections(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._sockets.insert(0, self._listener)
        self.drop_connections()


@pytest.fixture
def relay_to():
    """Makes a relay to a port."""
    with ExitStack() as stack:
        yield lambda port: stack.enter_context(closing(Relay(port)))


@pytest.fixture
def reach(request, remote, bench, relay_to):
    """Gives the second engine's address by "ssh" or "tls", and the relay on the way there."""

    def by(transport):
        bench.env["DOCKER_HOST"] = f"unix://{bench.folder}/no-engine-here"
        relay = relay_to(request.getfixturevalue("sshd") if transport == "ssh" else remote.tls_port)
        if transport == "tls":
            bench.env |= {"DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(remote.folder)}
            bench.env["REQUESTS_CA_BUNDLE"] = requests.certs.where()  # As behind a company proxy.
            return f"tcp://127.0.0.1:{relay.port}", relay
        bench.write("known_hosts", f"node7 {(remote.folder / 'host_key.pub').read_text()}")
        config = bench.write(
            "ssh_config",
            f"""
            HostName 127.0.0.1
            Port {relay.port}
            HostKeyAlias node7
            IdentityFile {remote.folder}/user_key
            UserKnownHostsFile {bench.folder}/known_hosts
            """,
        )
        script = f'#!/bin/sh\nexec {shutil.which("ssh")} -F {config} "$@"\n'
        bench.write("bin/ssh", script).chmod(0o755)
        bench.env["PATH"] = f"{bench.folder}/bin:{bench.env['PATH']}"
        return "ssh://node7", relay

    return by


@pytest.fixture(scope="session")
def podman(root, missing, torch_image):
    """The address of a Podman service that has the base image."""
    if os.geteuid() or not all(map(shutil.which, ("podman", "tini-static"))):
        missing("root, podman and tini")
    with _private(root / "scripts/private-podman") as control:
        address = control("start")
        _copy_image(torch_image, address)
        yield address


@pytest.fixture(scope="session")
def site_container(missing, engine, torch_image):
    """The words that run a command in an Apptainer container that has torch."""
    if not (apptainer := shutil.which("apptainer")):
        missing("apptainer")
    with tempfile.TemporaryDirectory(prefix="rig") as folder:
        container = engine.containers.create(torch_image, network_mode="none")
        with subprocess.Popen(["docker", "export", container.id], stdout=subprocess.PIPE) as tar:
            subprocess.run(["tar", "-xC", folder], stdin=tar.stdout, check=True)
        container.remove()
        # Where Apptainer keeps the variables of the image that it converted.
        variables = Path(folder, ".singularity.d/env")
        variables.mkdir(parents=True)
        (variables / "10-image.sh").write_text("export PYTHONPATH=/opt/site\n")
        yield [apptainer, "exec", "--no-privs", "--bind={harness}", folder]
