import json

import pytest

from bench.host.backends.engine.images import _follow, stack_files
from bench.host.config.target import Target
from bench.model.errors import InfrastructureError, UsageError

TOKEN = "Zq7hunter2Xw9Lm4Tt"


@pytest.mark.parametrize(
    "url",
    [
        f"https://me:{TOKEN}@lab.example/k.whl",
        f"git+https://{TOKEN}@lab.example/k.git",
        f"https://lab.example/k.whl?private_token={TOKEN}",
        f"https://lab.example/k.whl?v=1&X-Amz-Signature={TOKEN}",
        f"https://lab.example/k.whl?private%5Ftoken={TOKEN}",
        f"https://lab.example/k.whl?t={TOKEN}{TOKEN}",
        f"https://lab.example/k.whl#token={TOKEN}",
        f"https://lab.example/{TOKEN}/k.whl",
        "https://lab.example/from-the-host/k.whl",
    ],
)
def test_a_package_with_a_credential_is_refused_without_repeating_it(url, monkeypatch):
    monkeypatch.setenv("LAB_TOKEN", "from-the-host")
    with pytest.raises(UsageError, match="entry 2 of `packages`") as refusal:
        stack_files(Target(platform="cpu", base="b", packages=["numpy", f"k @ {url}"]))
    assert "lab.example" not in str(refusal.value)


@pytest.mark.parametrize(
    "url",
    [
        f"git+ssh://git@lab.example/k.git@{'a1' * 20}#egg=k",
        f"https://lab.example/packages/ab/{'c3' * 30}/k-1.0%2Bcu130.whl#sha256={'b2' * 32}",
        f"https://lab.example/k.whl?download=true&ref={'a1' * 20}",
    ],
)
def test_a_commit_or_checksum_is_no_credential(url, monkeypatch):
    monkeypatch.setenv("LAB_WEBHOOK", "https://lab.example/hooks/1")
    files = stack_files(Target(platform="cpu", base="b", packages=[f"k @ {url}"]))
    assert url.encode() in files["stack/requirements.txt"]


def test_a_build_log_holds_no_credential_and_no_ticking_progress():
    waiting = {"id": "a", "status": "Waiting", "progressDetail": {}}
    ticks = [{"id": "a", "status": "Pulling", "progressDetail": {"current": n}} for n in range(600)]
    failure = [{"stream": f"Looking in https://me:{TOKEN}@index\n"}, {"error": "pip failed"}]
    said = []
    with pytest.raises(InfrastructureError, match="pip failed") as error:
        _follow([waiting, waiting, *ticks, *failure], said.append, "cannot build")
    assert said == ["a Waiting", "Looking in https://[redacted]@index"]
    assert TOKEN not in str(error.value)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "build", "doctor"])
def test_no_command_repeats_or_stores_a_packages_token(bench, engine, command):
    package = f"k @ https://lab.example/k.whl?private_token={TOKEN}"
    target = {"platform": "cpu", "base": "absent", "packages": [package]}
    matrix = bench.write("matrix.yaml", json.dumps({"targets": {"a": target}}))
    outcome = bench(command, "a")
    matrix.unlink()
    assert (outcome.code >= 2, "`packages`" in outcome.text) == (True, True), outcome.text
    written = [path.read_text() for path in bench.folder.rglob("*") if path.is_file()]
    assert not any(TOKEN in text for text in [outcome.text, *written])
