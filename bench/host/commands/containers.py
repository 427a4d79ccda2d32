"""`bench build` and `bench shell`."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from bench.host.engine import engine
from bench.host.images import ensure_image
from bench.host.leftovers import OWNER_LABEL, owner, remove_leftovers
from bench.host.matrix import Target
from bench.host.places import InContainer
from bench.host.request import Request
from bench.host.terminal import Terminal, print_error
from bench.model.errors import Exit, InfrastructureError, UsageError


def _containerised(request: Request) -> Target:
    if not request.target or not request.target.containerised:
        raise UsageError(f"{request.name} runs without a container, so it has no image")
    return request.target


def build(requests: Sequence[Request], pull: bool) -> Exit:
    terminal, code = Terminal(), Exit.GREEN
    for name, target in [(request.name, _containerised(request)) for request in requests]:
        try:
            with engine(target.engine) as client:
                image = ensure_image(client, target, partial(terminal.say, name), pull)
            terminal.print(f"{name}: {image.tag}")
        except InfrastructureError as error:
            print_error(f"{name}: {error}")
            code = error.exit_code
    return code


def shell(request: Request, command: Sequence[str]) -> int:
    target = _containerised(request)
    if not shutil.which("docker"):
        raise InfrastructureError("`bench shell` needs the docker command on PATH")
    with request.place(lambda line: print(line, file=sys.stderr)) as place:
        assert isinstance(place, InContainer)
        for path in request.job.plugins:
            print(f"{path} is at {place.bring(Path(path))}", file=sys.stderr)
        container = place.container.running(*(command or ["bash"]))
        flags = ["--interactive", "--label", f"{OWNER_LABEL}={owner()}"]
        flags += ["--tty"] if sys.stdin.isatty() else []
        flags += ["--cap-add", "SYS_PTRACE"]  # For a debugger.
        # With --rm, Podman 4 gives the exit code 0. The container is removed below in any case.
        flags += ["--rm=false"] if container.engine.podman else []
        secrets = target.secret_env
        address = {"DOCKER_HOST": target.engine} if target.engine else {}
        try:
            return subprocess.call(container.docker_run(*flags), env=os.environ | secrets | address)
        finally:
            remove_leftovers(place.client, also_ours=True)
