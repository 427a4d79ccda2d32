import json
import os
import signal
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import docker
import hypothesis
import pytest
import xmlschema

ROOT = Path(__file__).parent.parent
PUBLIC_DATA = Path(os.environ.get("BENCH_TEST_DATA", ROOT.parent / "shared" / "data"))
_NOT_A_USERS = ("BENCH_", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# A background job ignores SIGINT, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under xdist, one worker has the engines and the cluster, and no module is divided."""
    on_rigs = {item.path for item in items if {"engine", "cluster"} & set(item.fixturenames)}
    for item in items:
        group = "rigs" if item.path in on_rigs else f"{item.path.parent.name}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))


def absent(what):
    """A missing rig is a visible skip, except in CI, which must start them all."""
    (pytest.fail if os.environ.get("BENCH_REQUIRE_RIGS") else pytest.skip)(f"needs {what}")


@dataclass
class Outcome:
    code: int
    text: str
    out: Path

    def results(self, target="local"):
        lines = (self.out / target / "results.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def red(self, target="local"):
        return [r for r in self.results(target) if r["status"] in ("failed", "error")]

    def environment(self, target="local"):
        return json.loads((self.out / target / "environment.json").read_text())

    def junit_errors(self, target="local"):
        files = (self.out / target).glob("junit-*.xml")
        return [e.get("message") for file in files for e in ElementTree.parse(file).iter("error")]


class Bench:
    """The `bench` command, run as a user would, in a folder of its own."""

    def __init__(self, folder):
        self.folder, self.runs = folder, 0
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_A_USERS)}
        self.env["PYTHONPATH"] = str(ROOT)

    def start(self, *words, env=None, **options):
        return subprocess.Popen(
            [sys.executable, "-m", "bench", *map(str, words)],
            cwd=self.folder,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )

    def __call__(self, *words, env=None, out=None):
        with self.start(*words, env=env) as process:
            try:
                text = process.communicate(timeout=1500)[0]
            finally:
                process.terminate()
        return Outcome(process.returncode, text, out or self.folder)

    def run(self, *words, env=None):
        self.runs += 1
        out = self.folder / f"run{self.runs}"
        return self("run", *words, "--out", out, env=env, out=out)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def plugin(self, body, name="plugin.py"):
        header = "import os, time, torch\nimport torch.distributed as dist\n"
        return self.write(
            name, f"{header}from bench import Unsupported, provider\n{textwrap.dedent(body)}"
        )


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture(scope="module")
def shared_bench(tmp_path_factory):
    """For a run that the tests of a module share."""
    return Bench(tmp_path_factory.mktemp("shared"))


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def missing():
    return absent


@pytest.fixture(scope="session")
def public_data():
    """Third-party files that the project does not ship: a JUnit schema and KFD recordings."""
    if not PUBLIC_DATA.is_dir():
        absent("the public test data; set BENCH_TEST_DATA")
    return PUBLIC_DATA


@pytest.fixture(scope="session")
def check_junit():
    """Parses every JUnit file under a folder, against the schema where that is at hand.

    Where it is not, `test_junit_files_fit_the_schema` skips and says so.
    """
    path = PUBLIC_DATA / "junit-10.xsd"
    schema = xmlschema.XMLSchema(path) if path.exists() else None

    def check(folder):
        files = sorted(folder.rglob("junit-*.xml"))
        assert files
        for file in files if schema else ():
            schema.validate(file)
        names = [c.get("name") for file in files for c in ElementTree.parse(file).iter("testcase")]
        assert len(names) == len(set(names))
        return names

    return check


@pytest.fixture(scope="session")
def engine():
    try:
        return docker.from_env()
    except docker.errors.DockerException:
        absent("a Docker engine")


@pytest.fixture(scope="session")
def torch_image(engine, tmp_path_factory):
    """The tag of an image with CPU torch and no harness, to stand in for a vendor's."""
    names = ("BENCH_BASE", "BENCH_WHEELHOUSE")
    if not all(name in os.environ for name in names):
        absent("BENCH_BASE and BENCH_WHEELHOUSE; see docs/lab/images.md")
    builder = Bench(tmp_path_factory.mktemp("image"))
    env = {name: os.environ[name] for name in names}
    built = builder("build", "cpu", "--matrix", ROOT / "matrix.yaml", env=env)
    assert built.code == 0, built.text
    stack = engine.images.get(built.text.split()[-1]).attrs["Parent"]
    engine.api.tag(stack, "accel-bench-test-torch", "latest")
    return "accel-bench-test-torch:latest"
