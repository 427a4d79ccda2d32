"""The arguments of `bench repro` and `bench bisect`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Context, Option

app = typer.Typer()

Run = Annotated[Path, Argument(help="The folder of a run.")]
OfTarget = Annotated[str | None, Option(help="Where the case is red on several targets.")]
Tries = Annotated[int, Option(min=1, max=1000, help="How often to try the case.")]
Variables = Annotated[
    list[str] | None, Option("--env", help="NAME=VALUE that the failure needs. Repeatable.")
]


@app.command("repro")
def _repro(
    run: Run,
    out: Annotated[Path, Option(help="A new folder for the bundle.")],
    case: Annotated[str | None, Option(help="The red case.  [default: one of each cause]")] = None,
    target: OfTarget = None,
    tries: Tries = 5,
    budget: Annotated[float, Option(min=0, help="Seconds to spend on shrinking.")] = 15,
    image: Annotated[bool, Option(help="Build the bundle's image.")] = True,
    save: Annotated[bool, Option("--save", help="Save the image as image.tar.")] = False,
    env: Variables = None,
    python: Annotated[Path | None, Option(help="In place of the run's own interpreter.")] = None,
) -> None:
    """Shrink a red case into a script and an image that show it."""
    from bench.host.repro.command import Options, repro
    from bench.host.repro.failure import failures

    options = Options(tries, budget, image, save, python)
    raise typer.Exit(repro(failures(run, case, target, env or []), out, case is None, options))


@app.command("bisect", context_settings={"allow_extra_args": True})
def _bisect(
    context: Context,
    run: Run,
    case: Annotated[str, Option(help="The red case.")],
    bases: Annotated[list[str], Option(metavar="IMAGE...", help="Base images, the oldest first.")],
    target: OfTarget = None,
    matrix: Annotated[
        Path | None, Option(help="Take the target's packages and env from here.")
    ] = None,
    tries: Tries = 5,
    env: Variables = None,
) -> None:
    """Find the first base image in which a case fails."""
    from bench.host.repro.bisection import bisect
    from bench.host.repro.failure import failures

    (failure,) = failures(run, case, target, env or [])
    raise typer.Exit(bisect(failure, [*bases, *context.args], tries, matrix))
