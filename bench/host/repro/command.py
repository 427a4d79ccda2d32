"""`bench repro`: confirm, shrink, write the bundle, build its image."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.host.engine import engine
from bench.host.images import build, content_tag, find
from bench.host.repro.bundle import bundle_files, write_bundle
from bench.host.repro.failure import Failure
from bench.host.terminal import Terminal, print_error
from bench.model.errors import BenchError, Exit, InfrastructureError, UsageError
from bench.system.privacy import credentials_in


@dataclass(frozen=True)
class Options:
    tries: int
    seconds: float
    image: bool
    save: bool
    python: Path | None


def repro(found: Sequence[Failure], out: Path, one_folder_each: bool, options: Options) -> Exit:
    terminal, code = Terminal(), Exit.GREEN
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} is not an empty folder; a bundle never overwrites anything")
    if options.save and not (options.image and all(failure.image for failure in found)):
        raise UsageError("--save needs an image, and a run without a container has none")
    if not found:
        raise UsageError("the run has no failure to reproduce")
    for number, failure in enumerate(found, 1):
        result = failure.result
        name = re.sub(r"[^\w.-]", "_", f"{number}-{result.target}-{result.op}-{result.provider}")
        folder = out / name if one_folder_each else out
        terminal.print(f"{result.target}: {result.id}", "bold")
        try:
            made = _bundle(failure, folder, options, terminal)
            code = max(code, Exit.GREEN if made else Exit.RED)
        except BenchError as error:
            print_error(failure.redact(str(error)))
            code = max(code, error.exit_code)
    return code


def _bundle(failure: Failure, folder: Path, options: Options, terminal: Terminal) -> bool:
    say = partial(terminal.say, failure.result.target)
    if failure.image:
        with engine(failure.target.engine) as client:
            if not find(client, failure.image.id):
                raise InfrastructureError(
                    f"this engine lacks the run's image {failure.image.id}; "
                    "load it, or point DOCKER_HOST at the engine that ran it"
                )
    with failure.own_place(say, options.python) as place:
        findings = failure.investigate(place, options.tries, options.seconds)
    seen, shrunk = findings.confirmed, findings.shrunk
    terminal.print(f"  fails in {seen.failed} of {seen.tried} tries")
    if not shrunk:
        terminal.print(f"  no bundle: the last try was {seen.otherwise.splitlines()[0]}", "red")
        terminal.print("  try more --tries, or --env for a variable that the failure needs")
        return False
    before, after = shrunk.elements
    cut_short = ", when the budget ran out" if shrunk.out_of_time else ""
    terminal.print(f"  shrunk from {before} to {after} elements in {shrunk.seconds} s{cut_short}")
    for line in (shrunk.id, *shrunk.needs):
        terminal.print(f"  {line}")

    stack = failure.image.stack if options.image and failure.image else None
    if stack and credentials_in(findings.files["requirements.txt"].decode()):
        terminal.print("  no image: the run's own holds a credential in a package's URL", "yellow")
        stack = None
    tag = (
        content_tag("accel-bench-repro", stack, bundle_files(failure, findings, ""))
        if stack
        else None
    )
    files = bundle_files(failure, findings, tag)
    write_bundle(folder, files)
    terminal.print(f"  bundle: {folder}")
    if stack and tag:
        with engine(failure.target.engine) as client:
            build(client, tag, files, stack, say)
            terminal.print(f"  image: {tag}")
            if options.save:
                with (folder / "image.tar").open("wb") as tarball:
                    tarball.writelines(client.api.get_image(tag))
                terminal.print(f"  saved: {folder / 'image.tar'}")
    return True
