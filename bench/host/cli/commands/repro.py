"""`bench repro`: confirm, shrink, write the bundle, build its image."""

import re
from functools import partial
from pathlib import Path

from bench.host.backends.engine.client import engine
from bench.host.backends.engine.images import build, content_tag
from bench.host.bundles.failure import Failure, failures
from bench.host.bundles.files import bundle_files, write_bundle
from bench.host.cli.options import BundleOptions
from bench.host.reports.terminal import Terminal, print_error
from bench.model.errors import BenchError, Exit, UsageError
from bench.model.investigation import MINIMAL
from bench.system.privacy import credentials_in


def repro(run: Path, case: str | None, out: Path, options: BundleOptions) -> Exit:
    found = failures(run, case, options.target, options.env or [], options.mounts or [])
    terminal, code = Terminal(), Exit.GREEN
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} is not an empty folder; a bundle never overwrites anything")
    if options.save and not (options.image and all(failure.image for failure in found)):
        raise UsageError("--save needs an image, and a run without a container has none")
    if options.save and any(failure.mounts for failure in found):
        raise UsageError("--save needs an image, and none would hold the run's working copies")
    if not found:
        raise UsageError("the run has no failure to reproduce")
    for number, cause in enumerate(found, 1):
        codes = []
        for failure in cause.on_each_target():
            result = failure.result
            name = re.sub(
                r"[^\w.-]", "_", f"{number}-{result.target}-{result.op}-{result.provider}"
            )
            folder = out / name if case is None else out
            codes.append(_try(failure, folder, options, terminal))
            if (folder / "repro.py").exists():
                break
        code = max(code, Exit.GREEN if Exit.GREEN in codes else max(codes))
    return code


def _try(failure: Failure, folder: Path, options: BundleOptions, terminal: Terminal) -> Exit:
    terminal.print(f"{failure.result.target}: {failure.result.id}", "bold")
    if others := ", ".join(each.result.target for each in failure.elsewhere):
        terminal.print(f"  the same cause shows on {others}")
    try:
        return Exit.GREEN if _bundle(failure, folder, options, terminal) else Exit.RED
    except BenchError as error:
        print_error(failure.redact(str(error)))
        return error.exit_code


def _bundle(failure: Failure, folder: Path, options: BundleOptions, terminal: Terminal) -> bool:
    say = partial(terminal.say, failure.result.target)
    if failure.result.transport:
        terminal.print(
            "  its ranks lay on several nodes; here they are divided alike, on one machine"
        )
    for path in failure.mounts:
        terminal.print(f"  with the working copy {path}, as it is now; the bundle will not hold it")
    with failure.backend(options.python).open(say) as python:
        findings = failure.investigate(python, options.tries, options.budget)
    seen, shrunk = findings.confirmed, findings.shrunk
    terminal.print(f"  fails in {seen.failed} of {seen.tried} tries")
    if not shrunk:
        terminal.print(f"  no bundle: the last try was {seen.otherwise.splitlines()[0]}", "red")
        terminal.print("  try more --tries, or --env for a variable that the failure needs")
        if failure.result.transport:
            terminal.print(f"  if it needs the real network, use: {failure.result.rerun}")
        return False
    before, after = shrunk.elements
    cut_short = ", when the budget ran out" if shrunk.out_of_time else ""
    terminal.print(f"  shrunk from {before} to {after} elements in {shrunk.seconds} s{cut_short}")
    for line in (shrunk.id, *shrunk.needs):
        terminal.print(f"  {line}")

    stack = failure.image.stack if options.image and failure.image else None
    if stack and failure.mounts:
        terminal.print("  no image: it would lack the working copy", "yellow")
        stack = None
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
    if reason := shrunk.minimal.obstacle:
        terminal.print(f"  it has no {MINIMAL}, because {failure.redact(reason)}", "yellow")
    else:
        terminal.print(f"  its {MINIMAL} was run without the bench, and fails alike")
    if own := [name for name in files if name.startswith("plugins/")]:
        terminal.print(f"  it holds these files of yours: {', '.join(own)}")
    if stack and tag:
        with engine(failure.target.engine) as client:
            build(client, tag, files, stack, say)
            terminal.print(f"  image: {tag}")
            if options.save:
                with (folder / "image.tar").open("wb") as tarball:
                    tarball.writelines(client.api.get_image(tag))
                terminal.print(f"  saved: {folder / 'image.tar'}")
    return True
