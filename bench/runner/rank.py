"""The inside of a rank: it serves cases until it is killed."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from bench import registry
from bench.model.cases import Case, Sample
from bench.model.errors import Unavailable, Unsupported, UsageError
from bench.model.phases import Phase
from bench.model.results import Kind
from bench.platforms import Platform, Seat
from bench.platforms.base import enter
from bench.registry import PROVIDERS, Provider
from bench.runner import canary, memory
from bench.runner.batches import Crew
from bench.runner.state import ProcessState
from bench.runner.timing import time_case
from bench.runner.trial import Trial
from bench.runner.verdicts import Verdict, raised, unusable
from bench.system.privacy import redact

if TYPE_CHECKING:
    from bench.runner.ranks import Site

Draw = Callable[[Case, Sample, str], dict[str, torch.Tensor]]


def main(site: "Site", crew: Crew, seat: Seat, links: Sequence[Connection]) -> None:
    platform = site.platform
    enter(platform, seat)

    def loop(number: int) -> None:
        torch.set_grad_enabled(False)
        state = ProcessState(guarded=not platform.ranks_are_threads)
        if number == seat.rank:
            registry.load(crew.op_plugins, site.job.selftest, state.forgetting)
            registry.load(crew.plugins, around_each=state.of_provider)
        Rank(platform, number, links[number - seat.rank], site.draw, state).serve()

    try:
        platform.serve(seat, loop)
    except Exception as error:
        for link in links:
            link.send(raised(error, Kind.START_UP))


class Rank:
    def __init__(
        self,
        platform: Platform,
        number: int,
        supervisor: Connection,
        draw: Draw,
        state: ProcessState,
    ) -> None:
        self.platform, self.number, self._supervisor = platform, number, supervisor
        self.called: set[tuple[str, str, str]] = set()
        """What has had its first call."""
        self.draw, self.state = draw, state
        self._groups: dict[str, dist.ProcessGroup] = {}
        self._setups: dict[Callable[[], object], Verdict | None] = {}

    def serve(self) -> None:
        after_import = self.state.values()
        self._supervisor.send(Verdict("passed", resident_bytes=memory.resident_bytes()))
        while True:
            request = self._supervisor.recv()
            # Collecting an old graph or kernel while a graph is recorded ruins the recording.
            gc.disable()
            verdict = self._verdict(*request)
            gc.enable()
            verdict.observed |= self.state.changes()
            verdict.changed_state = self.state.values() != after_import
            verdict.resident_bytes = memory.resident_bytes()
            self._supervisor.send(verdict)

    def _verdict(self, case: Case, seed: int, timing: bool) -> Verdict:
        provider = PROVIDERS.get((case.op, case.provider), canary.PROVIDER)
        try:
            if provider.name != case.provider:
                raise LookupError(f"the plug-in did not register {case.provider} on this rank")
            if verdict := self._set_up(provider):
                return verdict
            if timing:
                return time_case(self, case, provider)
            with self.state.staying_known() if provider is canary.PROVIDER else nullcontext():
                return Trial(self, case, provider, seed).run()
        except UsageError as error:
            return Verdict("error", Kind.HARNESS, redact(str(error))[:2000])
        except Exception as error:
            return raised(error, Kind.HARNESS)

    def departures(self, provider: Provider, dtype: str) -> dict[str, Any]:
        try:
            with self.state.of_provider() if callable(provider.departures) else nullcontext():
                return provider.departures_on(self.platform.hardware.departures, dtype)
        except Exception as error:
            cause = error if isinstance(error, UsageError) else repr(error)
            raise UsageError(f"cannot use the departures of {provider.name}: {cause}") from error

    def _set_up(self, provider: Provider) -> Verdict | None:
        if provider.setup is None:
            return None
        if provider.setup not in self._setups:
            self._setups[provider.setup] = None
            try:
                with self.phase(Phase.SETUP), self.state.of_provider():
                    provider.setup()
            except Unsupported as refusal:
                kind = Kind.PLATFORM if isinstance(refusal, Unavailable) else Kind.UNSUPPORTED
                self._setups[provider.setup] = Verdict("skipped", kind, str(refusal), refused=True)
            except Exception as error:
                self._setups[provider.setup] = unusable(provider, error)
        return self._setups[provider.setup]

    def group(self, case: Case) -> dist.ProcessGroup:
        if case.sample.split not in self._groups:
            groups = case.sample.groups(case.world_size)
            with self.phase(Phase.START_UP):
                self._groups[case.sample.split] = self.platform.group(self.number, groups)
        return self._groups[case.sample.split]

    @contextmanager
    def phase(self, phase: Phase) -> Iterator[None]:
        self.begin(phase)
        try:
            yield
        finally:
            self.begin(Phase.CASE)

    def begin(self, phase: Phase) -> None:
        self._supervisor.send(phase)
