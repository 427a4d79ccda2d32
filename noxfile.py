# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "nox>=2025.2.9",
#     "docker>=7.2",
#     "jinja2>=3.1",
#     "junitparser>=3.1",
#     "kubernetes>=37",
#     "packaging>=23",
#     "pydantic>=2.7",
#     "pyyaml>=6",
#     "rich>=13",
#     "submitit>=1.5",
#     "typer>=0.12",
#     "websocket-client>=1.8",
# ]
# ///
"""One session for each target of the matrix. Arguments after `--` go to `bench run`."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import nox

ROOT = Path(__file__).parent
sys.path.insert(0, str(ROOT))

from bench.host.config.matrix import load_matrix  # noqa: E402
from bench.host.config.target import Target  # noqa: E402
from bench.model.errors import UsageError  # noqa: E402

MATRIX = Path(os.environ.get("BENCH_MATRIX", "matrix.yaml"))
nox.options.sessions = ["local"]
nox.options.reuse_venv = "yes"
nox.options.default_venv_backend = "venv"


def bench(session: nox.Session, *arguments: str, python: str = sys.executable) -> None:
    # nox would die on SIGTERM, and give an interrupted child only half a second to clean up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    command = (python, "-m", "bench", *arguments, *session.posargs)
    session.run(*command, external=True, interrupt_timeout=0.1, terminate_timeout=120)


def install(session: nox.Session, extras: str) -> None:
    """Once for each state of pyproject.toml."""
    wanted = extras + (ROOT / "pyproject.toml").read_text()
    stamp = Path(session.bin).with_name("installed")
    if not stamp.exists() or stamp.read_text() != wanted:
        session.install("-e", f".[{extras}]")
        stamp.write_text(wanted)


@nox.session
def local(session: nox.Session) -> None:
    """Run on this machine, without Docker."""
    # A vendor's torch that is already here sees devices that the one from the index would not.
    probe = "import sys, torch; assert torch.__version__ >= '2.9'; print(sys.executable)"
    folders = [folder for folder in os.get_exec_path() if ".nox" not in Path(folder).parts]
    python = shutil.which("python3", path=os.pathsep.join(folders)) or "python3"
    found = subprocess.run([python, "-c", probe], capture_output=True, text=True, check=False)
    if found.returncode == 0:
        bench(session, "run", "--python", found.stdout.splitlines()[-1])
    else:
        install(session, "local")
        bench(session, "run", python="python")


@nox.session
def tests(session: nox.Session) -> None:
    """The project's own tests, without the long ones."""
    install(session, "local,tests")
    session.run("pytest", "--numprocesses=2", "--dist=loadgroup", *session.posargs)


@nox.session
def rigs(session: nox.Session) -> None:
    """The long tests."""
    install(session, "local,tests")
    session.run("pytest", "-m", "slow or rig", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff, mypy and the import rules."""
    install(session, "local,lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")


@nox.session(venv_backend="none")
def nightly(session: nox.Session) -> None:
    """The targets named after `--`, or all, side by side, with one report."""
    for name in [name for name in TARGETS if name in session.posargs] or TARGETS:
        # The night goes on without it, and the report shows the target as red.
        install_stack(session, name, success_codes=range(256))
    bench(session, "nightly", "--matrix", str(MATRIX))


def install_stack(session: nox.Session, name: str, success_codes: Iterable[int] = (0,)) -> None:
    installer, python = ROOT / "scripts" / f"install-{name}", TARGETS[name].python
    if python and installer.exists():
        home = str(python.parent.parent)
        session.run(str(installer), home, external=True, success_codes=success_codes)


def add_session(name: str, target: Target) -> None:
    def run(session: nox.Session) -> None:
        install_stack(session, name)
        bench(session, "run", name, "--matrix", str(MATRIX))

    run.__doc__ = f"{target.arch or target.platform}, in {target.base or 'a local environment'}"
    nox.session(name=name, tags=[target.platform], venv_backend="none")(run)


try:
    TARGETS = load_matrix(MATRIX).targets
except UsageError as error:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(error.exit_code)
for target_name, each_target in TARGETS.items():
    add_session(target_name, each_target)
