"""What the commands need beyond Typer: groups of options, and options that must not repeat."""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import Any

import typer
from typer.core import TyperCommand

from bench.host.cli.options import OptionGroup
from bench.model.errors import UsageError

_ONCE_ONLY = ("--suite", "--shape", "--shard", "--failed-from", "--baseline", "--platform")


class OnceOnly(TyperCommand):
    """A second value of an option that chooses the work must not replace the first in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        flags = [word.partition("=")[0] for word in args]
        for flag in _ONCE_ONLY:
            if flags.count(flag) > 1:
                raise UsageError(f"{flag} takes one value, and was given more than once")
        return super().parse_args(ctx, args)


def for_typer(command: Callable[..., int]) -> Callable[..., None]:
    """Shows Typer each `OptionGroup` parameter as its fields. The result is the exit code."""
    parameters = signature(command).parameters
    groups = {
        name: (kind, signature(kind).parameters)
        for name, parameter in parameters.items()
        if isinstance(kind := parameter.annotation, type) and issubclass(kind, OptionGroup)
    }

    def call(**values: Any) -> None:
        objects = {
            name: kind(**{field: values.pop(field) for field in fields})
            for name, (kind, fields) in groups.items()
        }
        raise typer.Exit(command(**values, **objects))

    flat = [
        field.replace(kind=Parameter.KEYWORD_ONLY)
        for name, parameter in parameters.items()
        for field in (groups[name][1].values() if name in groups else [parameter])
    ]
    call.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {field.name: field.annotation for field in flat}
    call.__doc__ = command.__doc__
    return call
