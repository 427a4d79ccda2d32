"""Keeps the process state that a provider sets apart from the one in which it is judged."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from bench.runner.rank.state_items import AS_FOUND, StateItem, state_items


class ProcessState:
    """The process is in the known state, except inside `of_provider`."""

    def __init__(self, guarded: bool = True) -> None:
        """Ranks that are threads of one process cannot be `guarded`."""
        self._known = [
            (item, item.read() if item.known is AS_FOUND else item.known)
            for item in (state_items() if guarded else ())
        ]
        self._providers: list[tuple[StateItem, Any, Any]] = []
        """Each item that differs, with the provider's value and the known one."""
        self._entered = False
        self._restore_known()

    def of_provider(self) -> AbstractContextManager[None]:
        return nullcontext() if self._entered else self._providers_own()

    @contextmanager
    def _providers_own(self) -> Iterator[None]:
        for item, value, _ in reversed(self._providers):
            if item.write:
                item.write(value)
        self._entered = True
        try:
            yield
        finally:
            self._entered = False
            self._restore_known()

    @contextmanager
    def forgetting(self) -> Iterator[None]:
        """For code whose changes no provider is to see."""
        providers = self._providers
        try:
            yield
        finally:
            self._restore_known()
            self._providers = providers

    @contextmanager
    def staying_known(self) -> Iterator[None]:
        """For a provider of our own: `of_provider` then does nothing."""
        self._entered = True
        try:
            yield
        finally:
            self._entered = False

    def settle(self) -> None:
        """Undo what a provider's threads have changed since its last call."""
        if len(sys._current_frames()) > 1:
            with self.of_provider():
                pass

    def _restore_known(self) -> None:
        self._providers = []
        for item, known in self._known:
            if (value := item.read()) != known:
                self._providers.append((item, value, known))
                if item.write:
                    item.write(known)

    def changes(self) -> dict[str, str]:
        """How the provider's state differs from the known one, for a result's `observed`."""
        words = {s.name: s.describe(value, known) for s, value, known in self._providers}
        return {f"state: {name}": text for name, text in words.items() if text}

    def values(self) -> dict[str, object]:
        """The provider's own, to be compared with those of another moment."""
        return {s.name: value for s, value, known in self._providers if s.describe(value, known)}
