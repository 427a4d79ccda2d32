"""`bench bisect`: the first image, of an ordered list, in which a case fails."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from bench.host.matrix import load_matrix
from bench.host.places import place_of
from bench.host.repro.failure import Failure
from bench.host.terminal import Terminal
from bench.model.errors import BenchError, Exit, InfrastructureError, UsageError
from bench.model.events import Confirmed
from bench.model.investigation import tries_needed


def narrow(count: int, is_bad: Callable[[int], bool | None]) -> tuple[int, int]:
    """The last good and the first bad position. None means that a position cannot be tested."""
    untested = list(range(count))
    ends = []
    for side, wanted, complaint in ((-1, True, "does not fail"), (0, False, "already fails")):
        verdict = None
        while verdict is None:
            if not untested:
                raise InfrastructureError("fewer than two of the images can run the case")
            verdict = is_bad(position := untested.pop(side))
        if verdict is not wanted:
            which = "last" if wanted else "first"
            raise NoBoundary(f"the case {complaint} in the {which} image that can run it")
        ends.append(position)
    bad, good = ends
    while between := [position for position in untested if good < position < bad]:
        position = between[len(between) // 2]
        untested.remove(position)
        verdict = is_bad(position)
        if verdict is not None:
            good, bad = (good, position) if verdict else (position, bad)
    return good, bad


class NoBoundary(BenchError):
    exit_code = Exit.RED


def bisect(failure: Failure, bases: Sequence[str], tries: int, matrix: Path | None) -> Exit:
    if len(bases) < 2:
        raise UsageError("--bases takes two or more images, the oldest first")
    if matrix:
        target = load_matrix(matrix).target(failure.run.target)
        target = target.model_copy(
            update={"env": {**target.env, **failure.extra_env}, "python": None}
        )
    else:
        target = failure.target
    terminal = Terminal()
    seen: dict[int, Confirmed] = {}

    def is_bad(position: int) -> bool | None:
        nonlocal tries
        base = bases[position]
        try:
            with place_of(
                target.model_copy(update={"base": base}), partial(terminal.say, base)
            ) as place:
                outcome = seen[position] = failure.investigate(place, tries, None).confirmed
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
    changed = [name for name in sorted(old.keys() | new.keys()) if old.get(name) != new.get(name)]
    if changed:
        rows = [(name, old.get(name, "-"), new.get(name, "-")) for name in changed]
        terminal.table([("package", "good", "bad"), *rows])
    else:
        terminal.print("their Python packages are the same")
    return Exit.GREEN
