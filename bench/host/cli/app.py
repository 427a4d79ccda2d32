"""The commands and what each takes. Each imports its own work, so that `--help` is quick."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Context, Option

import bench
from bench.host.cli.options import (
    Baseline,
    BundleOptions,
    FailureOptions,
    JobOptions,
    KnownFailureFiles,
    MatrixOptions,
    Mounts,
    Nights,
    PlanOptions,
    Plugins,
    PruneOptions,
    RunFolder,
    RunOptions,
    SelftestOptions,
    TargetOptions,
    Targets,
    Verbose,
)
from bench.host.cli.parsing import OnceOnly, for_typer
from bench.host.config.overrides import Overrides

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"accel-bench {bench.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_show_version, is_eager=True)] = False,
) -> None:
    """Check the kernels and collectives under LLM inference, on each hardware in a matrix."""


@app.command("run", cls=OnceOnly, help="Run cases, and write results, JUnit files and a report.")
@app.command(
    "nightly",
    cls=OnceOnly,
    help="Run all targets, or those named, side by side.",
)
@for_typer
def _run(
    context: Context,
    job: JobOptions,
    where: TargetOptions,
    options: RunOptions,
    targets: Targets = None,
) -> int:
    from bench.host.cli.commands.run import run

    return run(targets or [], job, where, options, nightly=context.info_name == "nightly")


@app.command("plan", cls=OnceOnly)
@for_typer
def _plan(
    job: JobOptions, where: TargetOptions, options: PlanOptions, targets: Targets = None
) -> int:
    """Print the cases, and the equivalent `docker run` line."""
    from bench.host.cli.commands.plan import plan

    return plan(targets or [], job, where, options)


@app.command("report")
@for_typer
def _report(
    runs: Annotated[list[Path], Argument(help="Run folders, of any shards and machines.")],
    out: Annotated[Path | None, Option(help="Merge into this folder.")] = None,
    baseline: Baseline = None,
    expect: Annotated[
        list[str] | None, Option(metavar="TARGET", help="Red unless it reported. Repeatable.")
    ] = None,
    matrix: Annotated[Path | None, Option(help="Expect every target of this file.")] = None,
    known_failures: KnownFailureFiles = None,
    verbose: Verbose = False,
) -> int:
    """Merge runs, and write their JUnit files, page and summary again."""
    from bench.host.cli.commands.report import report

    return report(runs, out, baseline, expect or [], matrix, known_failures or [], verbose)


@app.command("known")
@for_typer
def _known(run: RunFolder) -> int:
    """Draft known-failure entries for a run's red results."""
    from bench.host.cli.commands.known import known

    return known(run)


@app.command("accept")
@for_typer
def _accept(
    run: Annotated[Path | None, Argument(help="[default: the latest night]")] = None,
    targets: Annotated[list[str] | None, Argument(help="[default: all that lost any]")] = None,
) -> int:
    """Accept the coverage that a night lost. Later nights can then be green."""
    from bench.host.cli.commands.accept import accept

    return accept(run, targets or [])


@app.command("diff")
@for_typer
def _diff(old: Path, new: Path) -> int:
    """Say what changed between two runs. Exits 1 on a regression."""
    from bench.host.cli.commands.diff import diff

    return diff(old, new)


@app.command("history")
@for_typer
def _history(
    folder: Nights = None,
    target: Annotated[list[str] | None, Option(help="Show only this target. Repeatable.")] = None,
    nights: Annotated[int | None, Option(min=1, help="Read only so many of the latest.")] = None,
    whole: Annotated[bool, Option("--all", help="Cut no list short.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print all findings as JSON.")] = False,
) -> int:
    """Read many nights together. Finds first red nights, flakes, slowdowns and bad cards."""
    from bench.host.cli.commands.history import history

    return history(folder, target or [], nights, whole, as_json)


@app.command("prune")
@for_typer
def _prune(options: PruneOptions, folder: Nights = None) -> int:
    """Show which old runs, images and caches can go. With --yes, delete them."""
    from bench.host.cli.commands.prune import prune

    return prune(folder, options)


@app.command("doctor")
@for_typer
def _doctor(where: MatrixOptions, targets: Targets = None) -> int:
    """Say what is wrong with this host, and how to mend it."""
    from bench.host.cli.commands.doctor import doctor

    return doctor(targets or [], Overrides(**where.given()))


@app.command("build")
@for_typer
def _build(
    targets: Annotated[list[str], Argument()],
    where: MatrixOptions,
    pull: Annotated[bool, Option("--pull", help="Pull the base even if it is here.")] = False,
) -> int:
    """Build the targets' images. Needs no device."""
    from bench.host.cli.commands.build import build

    return build(targets, Overrides(**where.given()), pull)


@app.command("shell")
@for_typer
def _shell(
    target: str,
    where: MatrixOptions,
    command: Annotated[list[str] | None, Argument(help="After `--`: run this, not bash.")] = None,
    plugins: Plugins = None,
    mounts: Mounts = None,
) -> int:
    """Open the target's container, with its devices."""
    from bench.host.cli.commands.shell import shell

    return shell(
        target, Overrides(**where.given(), mounts=mounts or ()), plugins or [], command or ["bash"]
    )


@app.command("selftest")
@for_typer
def _selftest(
    job: SelftestOptions,
    where: TargetOptions,
    target: Annotated[str | None, Argument(help="A target of the matrix; `local` if none.")] = None,
) -> int:
    """Score the bench on its planted faults and its correct variants."""
    from bench.host.cli.commands.selftest import selftest

    return selftest(target or "local", Overrides(**where.given()), job.given())


@app.command("schema")
def _schema() -> None:
    """Print the JSON Schema of a matrix file."""
    from bench.host.config.matrix import json_schema

    print(json.dumps(json_schema(), indent=2))


@app.command("repro")
@for_typer
def _repro(
    run: RunFolder,
    out: Annotated[Path, Option(help="A new folder for the bundle.")],
    options: BundleOptions,
    case: Annotated[str | None, Option(help="The red case.  [default: one of each cause]")] = None,
) -> int:
    """Shrink a red case into a script and an image that show it."""
    from bench.host.cli.commands.repro import repro

    return repro(run, case, out, options)


@app.command("bisect", context_settings={"allow_extra_args": True})
@for_typer
def _bisect(
    context: Context,
    run: RunFolder,
    case: Annotated[str, Option(help="The red case.")],
    bases: Annotated[list[str], Option(metavar="IMAGE...", help="Base images, the oldest first.")],
    options: FailureOptions,
    matrix: Annotated[
        Path | None, Option(help="Take the target's packages and env from here.")
    ] = None,
) -> int:
    """Find the first base image in which a case fails."""
    from bench.host.cli.commands.bisect import bisect

    return bisect(run, case, [*bases, *context.args], matrix, options)
