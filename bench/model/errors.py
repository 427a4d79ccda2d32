"""Exit codes, and the exceptions that lead to them."""

import difflib
from collections.abc import Iterable
from enum import IntEnum

from bench.model.results import Kind


class Exit(IntEnum):
    """A larger code outranks a smaller one."""

    GREEN = 0
    RED = 1
    USAGE = 2
    INFRASTRUCTURE = 3
    INTERRUPTED = 130


class BenchError(Exception):
    """A problem that is shown as a message, without a traceback."""

    exit_code: Exit


class UsageError(BenchError):
    exit_code = Exit.USAGE


class InfrastructureError(BenchError):
    exit_code = Exit.INFRASTRUCTURE


class Exited(InfrastructureError):
    """A command, here or in a container, ended with a code other than 0."""

    def __init__(self, code: int, out_of_memory: bool = False) -> None:
        super().__init__(
            f"exit code {code}, out of memory" if out_of_memory else f"exit code {code}"
        )
        self.code = code


class Unsupported(Exception):
    """Raised by a provider to refuse an input. The case is a skip with this reason."""


class Unavailable(Unsupported):
    """This hardware, or this release of a library, has no such kernel for any input."""


class ContractError(Exception):
    """The code under test broke its contract."""

    def __init__(self, kind: Kind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def unknown(what: str, word: object, valid: Iterable[str]) -> str:
    """Word an unknown name, with the nearest valid one."""
    choices = sorted(set(valid))
    spelled = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(str(word).lower(), spelled, n=1, cutoff=0.65)
    hint = f"did you mean '{spelled[near[0]]}'?" if near else f"choose from {', '.join(choices)}"
    return f"unknown {what} {word!r}; {hint}"
