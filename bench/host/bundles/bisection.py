"""A binary search that steps around positions that cannot be tested."""

from collections.abc import Callable

from bench.model.errors import BenchError, Exit, InfrastructureError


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
