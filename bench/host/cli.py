"""The `bench` command. Each command imports its own work, so that `--help` is quick."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Context, Option
from typer.core import TyperCommand

import bench
from bench.host.repro.cli import app as repro_commands
from bench.model.errors import BenchError, Exit, UsageError
from bench.system.signals import interrupt_once

if TYPE_CHECKING:
    from bench.host.request import Overrides, Request

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Targets = Annotated[list[str] | None, Argument(help="Targets of the matrix; `local` if none.")]
Matrix = Annotated[Path | None, Option(help="The matrix file.  [default: matrix.yaml]")]
Out = Annotated[Path | None, Option(help="The run's folder.  [default: runs/<date and time>]")]
Suite = Annotated[str | None, Option(help="smoke, upstream, full or perf.  [default: smoke]")]
Ops = Annotated[list[str] | None, Option("--op", help="Only this op. Repeatable.")]
Providers = Annotated[
    list[str] | None, Option("--provider", help="Only this provider, which must run. Repeatable.")
]
Dtypes = Annotated[list[str] | None, Option("--dtype", help="Only this dtype. Repeatable.")]
Modes = Annotated[list[str] | None, Option("--mode", help="Only this mode. Repeatable.")]
WorldSizes = Annotated[
    list[int] | None, Option("--world-size", help="This many ranks. Repeatable.")
]
Keyword = Annotated[
    list[str] | None, Option("-k", help="Only cases whose id holds this text. Repeatable.")
]
Cases = Annotated[list[str] | None, Option("--case", help="This case, planned or not. Repeatable.")]
Shape = Annotated[
    str | None, Option(metavar="4096x7168", help="This shape of one --op, in place of a suite.")
]
Params = Annotated[
    list[str] | None, Option("--param", metavar="NAME=VALUE", help="For --shape. Repeatable.")
]
Plugins = Annotated[list[Path] | None, Option("--plugin", help="A file of providers. Repeatable.")]
Seed = Annotated[int | None, Option(help="The first seed.  [default: 0]")]
Repeat = Annotated[int | None, Option(help="Run each case with this many seeds.")]
Timeout = Annotated[
    float | None, Option(help="Seconds per case, compilation apart.  [default: 30]")
]
Jobs = Annotated[int | None, Option(help="Sets of ranks that run at once.  [default: by cores]")]
Base = Annotated[str | None, Option(envvar="BENCH_BASE", help="Use this base image.")]
Wheelhouse = Annotated[
    Path | None, Option(envvar="BENCH_WHEELHOUSE", help="Install from these wheels.")
]
CaBundle = Annotated[
    Path | None, Option(envvar="BENCH_CA_BUNDLE", help="Trust these certificates.")
]
Python = Annotated[Path | None, Option(help="Run with this interpreter, without a container.")]
Platform = Annotated[str | None, Option(help="The platform of `local`.  [default: detected]")]
Mounts = Annotated[
    list[Path] | None, Option("--mount", help="A working copy to put on PYTHONPATH. Repeatable.")
]
Shard = Annotated[str | None, Option(metavar="I/N", help="Only the Ith of N equal parts.")]
KnownFailures = Annotated[
    list[Path] | None, Option("--known-failures", help="A file of known failures. Repeatable.")
]
Retries = Annotated[
    int | None, Option(min=0, max=100, help="Run a red case again, to tell whether it is flaky.")
]
External = Annotated[
    list[str] | None, Option("--external", help="Only this external suite. Repeatable.")
]
Resume = Annotated[bool, Option("--resume", help="Finish the run in --out, or the latest one.")]
FailedFrom = Annotated[Path | None, Option(metavar="RUN", help="Only what was red in this run.")]
Deadline = Annotated[
    str | None, Option(metavar="TIME", help="Stop after, say, 90m.  [default: 8h in a nightly]")
]
Parallel = Annotated[
    int | None, Option(min=1, help="Targets at once on this host.  [default: 1; all in a nightly]")
]
Baseline = Annotated[
    Path | None, Option(metavar="RUN", help="Show changes since.  [default: the night before]")
]


class _OnceOnly(TyperCommand):
    """A second value of an option that chooses the work must not replace the first in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        flags = [word.partition("=")[0] for word in args]
        for flag in ("--suite", "--shape", "--shard", "--failed-from", "--baseline", "--platform"):
            if flags.count(flag) > 1:
                raise UsageError(f"{flag} takes one value, and was given more than once")
        return super().parse_args(ctx, args)


def _sorted(given: dict[str, Any]) -> tuple[list[str], "Overrides", dict[str, Any]]:
    """Sort a command's arguments, by name, into targets, overrides and the selection."""
    from bench.host.request import Overrides
    from bench.model.job import Job

    given = {k: v for k, v in given.items() if v not in (None, [], "")}
    overrides = {k: v for k, v in given.items() if k in Overrides.__dataclass_fields__}
    selection = {
        k: v for k, v in given.items() if k in Job.__dataclass_fields__ and k != "platform"
    }
    targets = [given["target"]] if given.get("target") else given.get("targets") or []
    return targets, Overrides(**overrides), selection


def _requests(given: dict[str, Any]) -> list["Request"]:
    from bench.host.request import resolve

    targets, overrides, selection = _sorted(given)
    return resolve(targets, overrides, **selection)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"accel-bench {bench.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_show_version, is_eager=True)] = False,
) -> None:
    """Check the kernels and collectives under LLM inference, on each hardware in a matrix."""


@app.command("plan", cls=_OnceOnly, help="Print the cases, and the equivalent `docker run` line.")
@app.command(
    "nightly",
    cls=_OnceOnly,
    help="Run targets side by side, under a deadline; all if none is named.",
)
@app.command("run", cls=_OnceOnly, help="Run cases, and write results, JUnit files and a report.")
def _run_or_plan(
    context: Context,
    targets: Targets = None,
    matrix: Matrix = None,
    out: Out = None,
    suite: Suite = None,
    ops: Ops = None,
    providers: Providers = None,
    dtypes: Dtypes = None,
    modes: Modes = None,
    world_sizes: WorldSizes = None,
    keyword: Keyword = None,
    cases: Cases = None,
    shape: Shape = None,
    params: Params = None,
    plugins: Plugins = None,
    seed: Seed = None,
    repeat: Repeat = None,
    timeout: Timeout = None,
    jobs: Jobs = None,
    base: Base = None,
    wheelhouse: Wheelhouse = None,
    ca_bundle: CaBundle = None,
    python: Python = None,
    platform: Platform = None,
    mounts: Mounts = None,
    shard: Shard = None,
    known_failures: KnownFailures = None,
    retries: Retries = None,
    external: External = None,
    resume: Resume = False,
    failed_from: FailedFrom = None,
    deadline: Deadline = None,
    parallel: Parallel = None,
    baseline: Baseline = None,
) -> None:
    given = _sorted(locals())
    from bench.host.nightly.choice import Choice

    nightly = context.info_name == "nightly"
    requests, out = Choice(*given, external or [], nightly).requests(out, resume, failed_from)
    if context.info_name == "plan":
        from bench.host.commands.plan import plan

        raise typer.Exit(plan(requests))
    from bench.host.commands.run import Schedule, run

    raise typer.Exit(run(requests, out, Schedule(nightly, resume, deadline, parallel), baseline))


@app.command("report")
def _report(
    runs: Annotated[list[Path], Argument(help="Run folders, of any shards and machines.")],
    out: Annotated[Path | None, Option(help="Merge into this folder.")] = None,
    baseline: Baseline = None,
    expect: Annotated[
        list[str] | None, Option(metavar="TARGET", help="Red unless it reported. Repeatable.")
    ] = None,
    matrix: Annotated[Path | None, Option(help="Expect every target of this file.")] = None,
    known_failures: KnownFailures = None,
) -> None:
    """Merge runs, and write their JUnit files, page and summary again."""
    from bench.host.commands.report import report

    raise typer.Exit(report(runs, out, baseline, expect or [], matrix, known_failures or []))


@app.command("known")
def _known(run: Annotated[Path, Argument(help="The folder of a run.")]) -> None:
    """Print the narrowest known-failure entries for a run's red results."""
    from bench.host.known.draft import draft
    from bench.host.store.run import load_runs
    from bench.host.terminal import Terminal

    Terminal().print(draft(load_runs(run)))


@app.command("accept")
def _accept(
    run: Annotated[Path | None, Argument(help="[default: the latest night]")] = None,
    targets: Annotated[list[str] | None, Argument(help="[default: all that lost any]")] = None,
) -> None:
    """Accept the coverage that a night lost, so that later nights can be green."""
    from bench.host.commands.report import accept

    raise typer.Exit(accept(run, targets or []))


@app.command("diff")
def _diff(old: Path, new: Path) -> None:
    """Say what changed between two runs. Exits 1 on a regression."""
    from bench.host.commands.diff import diff

    raise typer.Exit(diff(old, new))


@app.command("doctor")
def _doctor(
    targets: Targets = None,
    matrix: Matrix = None,
    base: Base = None,
    wheelhouse: Wheelhouse = None,
    ca_bundle: CaBundle = None,
) -> None:
    """Say what is wrong with this host, and how to mend it."""
    requests = _requests(locals())
    from bench.host.commands.doctor import doctor

    raise typer.Exit(doctor(requests))


@app.command("build")
def _build(
    targets: Annotated[list[str], Argument()],
    matrix: Matrix = None,
    base: Base = None,
    wheelhouse: Wheelhouse = None,
    ca_bundle: CaBundle = None,
    pull: Annotated[bool, Option("--pull", help="Pull the base even if it is here.")] = False,
) -> None:
    """Build the targets' images. Needs no device."""
    requests = _requests(locals())
    from bench.host.commands.containers import build

    raise typer.Exit(build(requests, pull))


@app.command("shell")
def _shell(
    target: str,
    command: Annotated[list[str] | None, Argument(help="After `--`: run this, not bash.")] = None,
    matrix: Matrix = None,
    plugins: Plugins = None,
    base: Base = None,
    wheelhouse: Wheelhouse = None,
    ca_bundle: CaBundle = None,
    mounts: Mounts = None,
) -> None:
    """Open the target's container, with its devices."""
    (request,) = _requests(locals())
    from bench.host.commands.containers import shell

    raise typer.Exit(shell(request, command or []))


@app.command("selftest")
def _selftest(
    target: Annotated[str | None, Argument(help="A target of the matrix; `local` if none.")] = None,
    matrix: Matrix = None,
    ops: Ops = None,
    providers: Annotated[
        list[str] | None,
        Option("--provider", help="Such as fault, fault.k4 or correct. Repeatable."),
    ] = None,
    world_sizes: WorldSizes = None,
    seed: Seed = None,
    jobs: Jobs = None,
    base: Base = None,
    wheelhouse: Wheelhouse = None,
    ca_bundle: CaBundle = None,
    python: Python = None,
    platform: Platform = None,
) -> None:
    """Score the bench on its planted faults and its correct variants."""
    (request,) = _requests(locals())
    from bench.host.commands.selftest import selftest

    raise typer.Exit(selftest(request))


@app.command("schema")
def _schema() -> None:
    """Print the JSON Schema of a matrix file."""
    from bench.host.matrix import json_schema

    print(json.dumps(json_schema(), indent=2))


app.add_typer(repro_commands)


def main() -> None:
    interrupt_once()
    try:
        app(prog_name="bench")
    except (BenchError, OSError) as error:
        from bench.host.terminal import print_error

        print_error(str(error))
        sys.exit(error.exit_code if isinstance(error, BenchError) else Exit.INFRASTRUCTURE)
    except KeyboardInterrupt:
        sys.exit(Exit.INTERRUPTED)
