import shutil
import site
import subprocess
import sys
import tomllib
from pathlib import Path

import nox
import pytest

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


def test_an_install_from_git_runs_outside_the_checkout(repository, tmp_path):
    command = install(f"git+file://{repository}", tmp_path)
    subprocess.run([*command, "run", *ONE_CASE], cwd=tmp_path, check=True)
    assert list(tmp_path.glob("runs/*/local/junit-float16.xml"))
    installed = tmp_path.glob("env/lib/*/site-packages/bench/known/*.yaml")
    shipped = (repository / "bench/known").iterdir()
    assert {path.name for path in installed} == {path.name for path in shipped}


def test_the_wheel_runs_and_builds_an_image_outside_the_checkout(repository, bench, torch_image):
    subprocess.run(
        [sys.executable, "-m", "build", "--outdir", bench.folder, repository], check=True
    )
    command = install(next(bench.folder.glob("*.whl")), bench.folder)
    bench.write("matrix.yaml", f"targets: {{mine: {{platform: cpu, base: '{torch_image}'}}}}")
    env = {name: value for name, value in bench.env.items() if name != "PYTHONPATH"}
    subprocess.run(
        [*command, "run", "local", "mine", *ONE_CASE], cwd=bench.folder, env=env, check=True
    )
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
