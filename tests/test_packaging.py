import json
import shutil
import site
import subprocess
import sys
import tomllib
from pathlib import Path

import nox
import pytest

from bench.ops import OPS

ONE_CASE = ("--case", "all_reduce/torch/float16/eager/tp2/2x7168-normal")


@pytest.fixture(scope="module")
def repository(root, tmp_path_factory):
    copy = tmp_path_factory.mktemp("repository")
    for name in ("bench", "images"):
        shutil.copytree(root / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(root / name, copy)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
        subprocess.run([*git, *words], check=True)
    return copy


def install(source, folder):
    """Into a new environment that borrows torch and the dependencies from this one."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--ignore-installed"]
    (packages,) = folder.glob("env/lib/*/site-packages")
    subprocess.run([*pip, "--target", packages, source], check=True)
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    return [folder / "env/bin/python", packages / "bin/bench"]


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, repository], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def git_url(repository):
    return f"git+file://{repository}"


def run_installed(source, bench, *words):
    env = {name: value for name, value in bench.env.items() if name != "PYTHONPATH"}
    command = install(source, bench.folder)
    subprocess.run([*command, "run", *words], cwd=bench.folder, env=env, check=True)


def files_in(package):
    found = (path for path in package.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(package) for path in found}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_an_install_runs_the_smoke_suite_outside_the_checkout(source, repository, bench, request):
    run_installed(request.getfixturevalue(source), bench)
    (results,) = bench.folder.glob("runs/*/local/results.jsonl")
    passed = [
        r for r in map(json.loads, results.read_text().splitlines()) if r["status"] == "passed"
    ]
    assert {result["op"] for result in passed} >= {op for op in OPS if OPS[op].built_in}
    assert "compile" in {result["mode"] for result in passed}
    assert results.parents[1].joinpath("report.html").exists()
    (installed,) = bench.folder.glob("env/lib/*/site-packages/bench")
    assert files_in(installed) >= files_in(repository / "bench")


@pytest.mark.slow
def test_the_wheel_runs_and_builds_an_image_outside_the_checkout(wheel, bench, torch_image):
    bench.write("matrix.yaml", f"targets: {{mine: {{platform: cpu, base: '{torch_image}'}}}}")
    run_installed(wheel, bench, "local", "mine", *ONE_CASE)
    assert len(list(bench.folder.glob("runs/*/*/junit-float16.xml"))) == 2


def test_the_noxfile_declares_the_projects_dependencies(root):
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]["dependencies"]
    assert nox.project.load_toml(Path(root, "noxfile.py"))["dependencies"][1:] == project


def test_a_target_in_yaml_is_a_nox_session_tagged_by_platform(root, bench):
    matrix = bench.write("m.yaml", "targets: {new-gpu: {platform: rocm, base: image}}")
    command = [sys.executable, "-m", "nox", "-f", root / "noxfile.py", "--list", "--tags", "rocm"]
    listing = subprocess.check_output(
        command, env=bench.env | {"BENCH_MATRIX": str(matrix)}, text=True
    )
    assert "* new-gpu" in listing
