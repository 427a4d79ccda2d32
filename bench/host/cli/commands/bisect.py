"""`bench bisect`: the first image, of an ordered list, in which a case fails."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from bench.host.backends import backend_of
from bench.host.bundles.bisection import narrow
from bench.host.bundles.failure import failures
from bench.host.cli.options import FailureOptions
from bench.host.config.matrix import load_matrix
from bench.host.reports.terminal import Terminal
from bench.host.store.origin import changed_facts
from bench.model.errors import BenchError, Exit, UsageError
from bench.model.events import Confirmed
from bench.model.investigation import tries_needed


def bisect(
    run: Path, case: str, bases: Sequence[str], matrix: Path | None, options: FailureOptions
) -> Exit:
    (failure,) = failures(run, case, options.target, options.env or [], options.mounts or [])
    if len(bases) < 2:
        raise UsageError("--bases takes two or more images, the oldest first")
    if matrix:
        target = load_matrix(matrix).target(failure.run.target)
        target = target.model_copy(
            update={"env": {**target.env, **failure.extra_env}, "python": None}
        )
    else:
        target = failure.target
    terminal, tries = Terminal(), options.tries
    seen: dict[int, Confirmed] = {}

    def is_bad(position: int) -> bool | None:
        nonlocal tries
        base = bases[position]
        request = failure.request_for(failure.run.target, target.model_copy(update={"base": base}))
        try:
            with backend_of(request).open(partial(terminal.say, base)) as python:
                outcome = seen[position] = failure.investigate(python, tries, None).confirmed
        except BenchError as error:
            terminal.print(f"skip  {base}: {failure.redact(str(error)).splitlines()[0]}", "yellow")
            return None
        failed, tried = outcome.failed, outcome.tried
        if not failed and outcome.passed < tried:
            terminal.print(f"skip  {base}: {outcome.otherwise.splitlines()[0]}", "yellow")
            return None
        terminal.print(
            f"{'bad ' if failed else 'good'}  {base}: fails in {failed} of {tried} tries"
        )
        tries = max(tries, tries_needed(failed, tried)) if failed else tries
        return bool(failed)

    good, bad = narrow(len(bases), is_bad)
    terminal.print(f"\nlast good image: {bases[good]}\nfirst bad image: {bases[bad]}", "bold")
    if bad - good > 1:
        terminal.print(f"or one of these, which could not run: {', '.join(bases[good + 1 : bad])}")
    old, new = ({"python": seen[n].python, **seen[n].packages} for n in (good, bad))
    if changed := sorted(changed_facts(old, new)):
        rows = [(name, before or "-", after or "-") for name, before, after in changed]
        terminal.table([("package", "good", "bad"), *rows])
    else:
        terminal.print("their Python packages are the same")
    return Exit.GREEN
