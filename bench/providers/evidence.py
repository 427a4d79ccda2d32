"""Ways to see that a provider's own kernel handled a call."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from bench.registry import Evidence


def dispatched(*prefixes: str) -> Evidence:
    """The dispatcher was asked for an op whose name starts with one of these."""

    @contextmanager
    def watch() -> Iterator[list[str]]:
        from torch.utils._python_dispatch import TorchDispatchMode

        sightings: list[str] = []

        class Watcher(TorchDispatchMode):
            def __torch_dispatch__(
                self, func: Any, types: Any, args: Iterable[Any] = (), kwargs: Any = None
            ) -> Any:
                if str(func).startswith(prefixes):
                    sightings.append(str(func))
                return func(*args, **kwargs or {})

        with Watcher():  # type: ignore[no-untyped-call]
            yield sightings

    return Evidence(" or ".join(prefixes), watch, prefixes)


def called(
    what: str, owner: Callable[[], object], method: str, none_declines: bool = True
) -> Evidence:
    """The method was called, and did not decline by returning None."""

    @contextmanager
    def watch() -> Iterator[list[str]]:
        from unittest.mock import patch

        sightings: list[str] = []
        holder = owner()
        if holder is None:
            yield sightings
            return
        original = getattr(holder, method)

        def counted(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if result is not None or not none_declines:
                sightings.append(what)
            return result

        with patch.object(holder, method, counted):
            yield sightings

    return Evidence(what, watch)


def either(*ways: Evidence) -> Evidence:
    @contextmanager
    def watch() -> Iterator[list[str]]:
        sightings: list[str] = []
        with ExitStack() as stack:
            seen = [stack.enter_context(way.watch()) for way in ways]
            yield sightings
        sightings += [name for names in seen for name in names]

    ops = tuple(op for way in ways for op in way.ops) if all(way.ops for way in ways) else ()
    return Evidence(" or ".join(way.of for way in ways), watch, ops)
