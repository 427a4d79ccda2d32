"""The options that several commands share, and the groups in which commands receive them."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, dataclass_transform

from typer import Argument, Option

from bench.host.config.durations import seconds_in
from bench.host.config.overrides import Overrides
from bench.model.errors import UsageError

Targets = Annotated[list[str] | None, Argument(help="Targets of the matrix; `local` if none.")]
RunFolder = Annotated[Path, Argument(help="The folder of a run.")]
Nights = Annotated[
    Path | None, Argument(metavar="[DIR]", help="A folder of runs.  [default: runs/nightly]")
]
Ops = Annotated[list[str] | None, Option("--op", help="Only this op. Repeatable.")]
WorldSizes = Annotated[
    list[int] | None, Option("--world-size", help="This many ranks. Repeatable.")
]
Plugins = Annotated[list[Path] | None, Option("--plugin", help="A file of providers. Repeatable.")]
Seed = Annotated[int | None, Option(help="The first seed.  [default: 0]")]
Jobs = Annotated[int | None, Option(help="Sets of ranks that run at once.  [default: by cores]")]
Mounts = Annotated[
    list[Path] | None, Option("--mount", help="A working copy to put on PYTHONPATH. Repeatable.")
]
KnownFailureFiles = Annotated[
    list[Path] | None, Option("--known-failures", help="A file of known failures. Repeatable.")
]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Show whole tracebacks and output.")]
Baseline = Annotated[
    Path | None, Option(metavar="RUN", help="Show changes since.  [default: the night before]")
]


def seconds_of(option: str, text: str) -> float:
    try:
        return seconds_in(text)
    except ValueError as error:
        raise UsageError(f"{option} {text}: {error}") from None


@dataclass_transform()
class OptionGroup:
    """Each subclass is a dataclass of options. A command that takes it gets them all."""

    def __init_subclass__(cls) -> None:
        dataclass(repr=False, eq=False)(cls)

    def given(self) -> dict[str, Any]:
        """By name, the options that the command line gave."""
        return {name: value for name, value in vars(self).items() if value not in (None, [], "")}


class MatrixOptions(OptionGroup):
    """Fields of `Overrides`: where targets come from, and how their images are built."""

    matrix: Annotated[Path | None, Option(help="The matrix file.  [default: matrix.yaml]")] = None
    base: Annotated[str | None, Option(envvar="BENCH_BASE", help="Use this base image.")] = None
    wheelhouse: Annotated[
        Path | None, Option(envvar="BENCH_WHEELHOUSE", help="Install from these wheels.")
    ] = None
    ca_bundle: Annotated[
        Path | None, Option(envvar="BENCH_CA_BUNDLE", help="Trust these certificates.")
    ] = None


class TargetOptions(MatrixOptions):
    """For a command that also runs without a container."""

    python: Annotated[
        Path | None, Option(help="Run with this interpreter, without a container.")
    ] = None
    platform: Annotated[
        str | None, Option(help="The platform of `local`.  [default: detected]")
    ] = None


class JobOptions(OptionGroup):
    """Fields of `Job`: which cases run, and how."""

    suite: Annotated[
        str | None,
        Option(help="smoke, upstream, full, models, explore or perf. Join several with commas."),
    ] = None
    models: Annotated[
        list[str] | None,
        Option(
            "--model",
            metavar="NAME|PATH",
            help="A served model, or its config.json or folder. Repeatable.",
        ),
    ] = None
    draws: Annotated[
        int | None, Option(help="For `explore`: of each op and provider.  [default: 100]")
    ] = None
    budget: Annotated[
        float | None,
        Option(
            parser=partial(seconds_of, "--budget"),
            metavar="TIME",
            help="For `explore` or `models`: take about this long, such as 10m.",
        ),
    ] = None
    ops: Ops = None
    providers: Annotated[
        list[str] | None,
        Option("--provider", help="Only this provider, which must run. Repeatable."),
    ] = None
    dtypes: Annotated[list[str] | None, Option("--dtype", help="Only this dtype. Repeatable.")] = (
        None
    )
    modes: Annotated[list[str] | None, Option("--mode", help="Only this mode. Repeatable.")] = None
    world_sizes: WorldSizes = None
    keyword: Annotated[
        list[str] | None, Option("-k", help="Only cases whose id holds this text. Repeatable.")
    ] = None
    cases: Annotated[
        list[str] | None, Option("--case", help="This case, planned or not. Repeatable.")
    ] = None
    shape: Annotated[
        str | None, Option(metavar="4096x7168", help="This shape of one --op, in place of a suite.")
    ] = None
    params: Annotated[
        list[str] | None, Option("--param", metavar="NAME=VALUE", help="For --shape. Repeatable.")
    ] = None
    plugins: Plugins = None
    shard: Annotated[str | None, Option(metavar="I/N", help="Only the Ith of N equal parts.")] = (
        None
    )
    seed: Seed = None
    repeat: Annotated[int | None, Option(help="Run each case with this many seeds.")] = None
    timeout: Annotated[
        float | None, Option(help="Seconds per case, compilation apart.  [default: 30]")
    ] = None
    jobs: Jobs = None
    sanitize: Annotated[
        bool | None, Option("--sanitize", help="Run under the platform's memory checker.")
    ] = None


class SelftestOptions(OptionGroup):
    """Fields of `Job`."""

    ops: Ops = None
    providers: Annotated[
        list[str] | None,
        Option("--provider", help="Such as fault, fault.k4 or correct. Repeatable."),
    ] = None
    suite: Annotated[
        str | None,
        Option(help="Only the faults of full, models or explore, and the variants under it."),
    ] = None
    draws: Annotated[int | None, Option(help="For `explore`: of each entry.  [default: 300]")] = (
        None
    )
    dtypes: Annotated[list[str] | None, Option("--dtype", help="Only this dtype. Repeatable.")] = (
        None
    )
    world_sizes: WorldSizes = None
    sharpness: Annotated[
        bool | None, Option("--sharpness", help="Only the smallest errors that the ops see.")
    ] = None
    plugins: Annotated[
        list[Path] | None, Option("--plugin", help="A file of ops to measure. Repeatable.")
    ] = None
    seed: Seed = None
    jobs: Jobs = None


class PlanOptions(OptionGroup):
    """What else `plan` shares with `run` and `nightly`."""

    mounts: Mounts = None
    known_failures: KnownFailureFiles = None
    external: Annotated[
        list[str] | None, Option("--external", help="Only this external suite. Repeatable.")
    ] = None
    failed_from: Annotated[
        Path | None, Option(metavar="RUN", help="Only what was red in this run.")
    ] = None

    def overrides(self, where: TargetOptions) -> Overrides:
        return Overrides(
            **where.given(), mounts=self.mounts or (), known_failures=self.known_failures or ()
        )


class RunOptions(PlanOptions):
    out: Annotated[
        Path | None, Option(help="The run's folder.  [default: runs/<date and time>]")
    ] = None
    resume: Annotated[
        bool, Option("--resume", help="Finish the run in --out, or the latest one.")
    ] = False
    exit_first: Annotated[
        bool, Option("--exitfirst", "-x", help="Stop each target at its first red result.")
    ] = False
    retries: Annotated[
        int | None,
        Option(min=0, max=100, help="Run a red case again, to tell whether it is flaky."),
    ] = None
    deadline: Annotated[
        str | None, Option(metavar="TIME", help="Stop after, say, 90m.  [default: 8h in a nightly]")
    ] = None
    parallel: Annotated[
        int | None,
        Option(min=1, help="Targets at once on this host.  [default: 1; all in a nightly]"),
    ] = None
    baseline: Baseline = None
    verbose: Verbose = False
    debug: Annotated[
        bool, Option("--debug", help="Run one --case in the foreground, for breakpoint().")
    ] = False
    debugger: Annotated[
        str | None, Option(metavar="COMMAND", help="As --debug, with gdb or the like attached.")
    ] = None
    debug_rank: Annotated[
        int | None, Option(min=0, help="As --debug, and only this rank stops.")
    ] = None

    @property
    def in_foreground(self) -> bool:
        return self.debug or self.debugger is not None or self.debug_rank is not None


class FailureOptions(OptionGroup):
    """What `repro` and `bisect` share."""

    target: Annotated[str | None, Option(help="Where the case is red on several targets.")] = None
    tries: Annotated[int, Option(min=1, max=1000, help="How often to try the case.")] = 5
    env: Annotated[
        list[str] | None, Option("--env", help="NAME=VALUE that the failure needs. Repeatable.")
    ] = None
    mounts: Annotated[
        list[Path] | None,
        Option("--mount", help="A working copy for PYTHONPATH. Repeatable.  [default: the run's]"),
    ] = None


class BundleOptions(FailureOptions):
    budget: Annotated[float, Option(min=0, help="Seconds to spend on shrinking.")] = 15
    image: Annotated[bool, Option(help="Build the bundle's image.")] = True
    save: Annotated[bool, Option("--save", help="Save the image as image.tar.")] = False
    python: Annotated[Path | None, Option(help="In place of the run's own interpreter.")] = None


class PruneOptions(OptionGroup):
    keep: Annotated[int, Option(min=1, help="So many of the latest runs stay in any case.")] = 30
    images: Annotated[bool, Option("--images", help="Also the images that no run needs.")] = False
    caches: Annotated[bool, Option("--caches", help="Also old compile caches.")] = False
    days: Annotated[int, Option(min=0, max=36_500, help="Younger images and caches stay.")] = 7
    engine: Annotated[
        str | None, Option(metavar="ADDRESS", help="Such as ssh://node1.  [default: DOCKER_HOST]")
    ] = None
    yes: Annotated[bool, Option("--yes", help="Delete without asking.")] = False
