"""A lane takes batches that no other lane has, runs their cases, and decides on new ranks."""

import os
import signal
import time
import traceback
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path

from bench.model.cases import Case
from bench.model.errors import BenchError, Exit
from bench.model.events import Added, Canary, Fatal
from bench.model.job import Job
from bench.model.results import Kind, Result
from bench.model.stack import Hardware
from bench.registry import PROVIDERS
from bench.runner.event_stream import EventStream
from bench.runner.messages import CheckCase, FindNeighbours, RankConfig, TimeCase
from bench.runner.nodes.membership import Cluster
from bench.runner.outcomes import Outcome, to_result
from bench.runner.rank import canary
from bench.runner.supervisor.additions import Additions, Ranks
from bench.runner.supervisor.batches import Batch, SeededCase
from bench.runner.supervisor.deadlines import Allowance
from bench.runner.supervisor.hangs import Hang, HangLog, allowance, is_given_up, seconds_lost
from bench.runner.supervisor.memory_checks import MemoryChecks
from bench.runner.supervisor.merging import name_ranks
from bench.runner.supervisor.pool import RankPool
from bench.system.process_tree import on_parent_death
from bench.system.signals import interrupt_once

TIMING = Allowance(case=600, first_call=600)


class Lane:
    def __init__(
        self,
        job: Job,
        hardware: Hardware,
        cluster: Cluster | None,
        scratch: Path,
        events: EventStream,
        planned: Collection[str],
        number: int,
        unplanned_until: float | None = None,
    ) -> None:
        """With `unplanned_until`, the batches are further draws, and none starts after then."""
        self._additions, self._unplanned_until = Additions(job, planned, scratch), unplanned_until
        self._timeout, self._scratch, self._events = job.timeout, scratch, events
        self._pool = RankPool(job, hardware, scratch, number, cluster)
        self._hangs = HangLog(scratch)
        self._went_red: tuple[str, str] | None = None
        """The op and provider that were red on these ranks, and may have left them out of step."""
        self._state_owner: Sequence[str] | None = None
        """Whoever changed these ranks' process state."""
        self._cannot_start: dict[RankConfig, Outcome] = {}
        self._canary_nodes = 0
        """How many nodes a canary has crossed."""

    def main(self, batches: Sequence[Batch], taken: Path) -> None:
        """All lanes get the same `batches`, and mark in the folder `taken` those that they run."""
        code = Exit.GREEN
        try:
            interrupt_once()
            on_parent_death(signal.SIGTERM)
            for batch in self._take(batches, taken):
                for event in self._run_batch(batch):
                    self._events.send(event)
                    if isinstance(event, Result) and event.red:
                        code = max(code, Exit.INFRASTRUCTURE if event.infrastructure else Exit.RED)
                if self._pool.announced:  # The batch was given up, but the ranks have gone on.
                    self._pool.stop()
        except (KeyboardInterrupt, BrokenPipeError):
            code = Exit.INTERRUPTED
        except BenchError as error:
            code = error.exit_code
            self._events.send(Fatal(str(error), code))
        except Exception:
            code = Exit.INFRASTRUCTURE
            self._events.send(Fatal(traceback.format_exc(), code))
        finally:
            self._pool.close()
        os._exit(code)

    def _take(self, batches: Sequence[Batch], taken: Path) -> Iterator[Batch]:
        """Urgent batches first, then those that suit the warm ranks, and otherwise in order."""
        queues: dict[tuple[RankConfig, bool], list[int]] = {}
        for number, batch in reversed(list(enumerate(batches))):
            queues.setdefault((batch.config, batch.urgent), []).append(number)

        def priority(key: tuple[RankConfig, bool]) -> tuple[bool, bool, int]:
            config, urgent = key
            return not urgent, config != self._pool.config, queues[key][-1]

        while queues:
            key = min(queues, key=priority)
            number = queues[key].pop()
            if not queues[key]:
                del queues[key]
            try:
                (taken / str(number)).mkdir()
            except FileExistsError:
                continue
            yield batches[number]

    def _run_batch(self, batch: Batch) -> Iterator[Added | Result]:
        was_red = self._scratch / f"red.{batch.op}.{batch.provider}"
        checks = MemoryChecks(self._pool)
        ranks = Ranks(
            partial(self._run, batch.config, checks), partial(self._neighbours, batch.config)
        )
        for number, (case, seed) in enumerate(batch.cases):
            if batch.stop_at_first_red and was_red.exists():
                return
            if self._unplanned_until is None:
                if self._pool.config == batch.config and not self._pool.announced:
                    self._pool.announce(_routine_seeds(batch.cases[number:], checks))
                events = self._additions.of_planned(case, seed, ranks)
            elif time.monotonic() < self._unplanned_until:
                events = self._additions.of_unplanned(case, ranks)
            else:
                return
            for event in events:
                if batch.stop_at_first_red and isinstance(event, Result) and event.red:
                    was_red.touch()
                yield event

    def _neighbours(self, config: RankConfig, case: Case) -> list[Case]:
        if self._pool.config != config:  # The refusal cost the ranks, and so would each try.
            return []
        return self._pool.run(FindNeighbours(case), allowance(None)).neighbours

    def _run(self, config: RankConfig, checks: MemoryChecks, case: Case, seed: int) -> Result:
        pool, hangs = self._pool, self._hangs.of(case.provider)
        if is_given_up(self._timeout, hangs):
            message = (
                f"not run: given up on {case.provider}, which hung {len(hangs)} time(s) "
                f"and took {seconds_lost(hangs):.0f} s over that"
            )
            return to_result(case, seed, Outcome("error", Kind.GIVEN_UP, message))
        arrived, subject, owner = time.monotonic(), (case.op, case.provider), _owner(config, case)
        reusable = (
            pool.config == config
            and self._went_red in (None, subject)
            and self._state_owner in (None, owner)
        )
        if not reusable and not self._start(config, case):
            return to_result(case, seed, self._cannot_start[config])

        began = time.monotonic()
        outcome = checks.run(CheckCase(case, seed), allowance(self._timeout, case.op, hangs))
        if case.timed and outcome.status == "passed" and outcome.healthy and not pool.sanitizes:
            outcome = _with_timing(outcome, pool.run(TimeCase(case), TIMING))
        result = to_result(case, seed, outcome)
        result.seconds = round(time.monotonic() - began, 6)
        _note_ranks(result, pool)
        if result.red and case.world_size > 1:
            self._went_red = subject
        if outcome.changed_state:
            self._state_owner = owner
        if outcome.timed_out:
            hang = Hang(case.op, arrived + outcome.excused, time.monotonic())
            self._hangs.add(case.provider, hang)
        return result

    def _start(self, config: RankConfig, case: Case) -> bool:
        self._pool.stop()
        self._went_red = self._state_owner = None
        # A device may still be busy with the ranks before, so one failure is not final.
        for _ in range(0 if config in self._cannot_start else 2):
            outcome = self._pool.start(config, case)
            if outcome.status == "passed" and self._pool.topology.node_count > self._canary_nodes:
                outcome = self._run_canary(config.world_size, self._pool.topology.node_count)
            if outcome.status == "passed":
                self._cannot_start.pop(config, None)
                return True
            message = f"the ranks did not start: {outcome.message}"
            self._cannot_start[config] = Outcome("error", Kind.START_UP, message)
        return False

    def _run_canary(self, world_size: int, nodes: int) -> Outcome:
        """Passed if the ranks can go on, whether or not the canary was caught."""
        outcome = self._pool.run(CheckCase(canary.case(world_size, nodes), seed=0), allowance(None))
        if not outcome.healthy:
            return outcome
        self._canary_nodes = nodes
        self._events.send(Canary(outcome.kind == Kind.WRONG_VALUE, outcome.message))
        return Outcome("passed")


def _routine_seeds(cases: Sequence[SeededCase], checks: MemoryChecks) -> list[int]:
    """Of the first case, as far as nothing need be asked of the ranks between them."""
    first = cases[0][0]
    alike = takewhile(lambda each: each[0].id == first.id and checks.is_routine(*each), cases)
    return [] if first.timed else [seed for _, seed in alike]


def _note_ranks(result: Result, pool: RankPool) -> None:
    seats, topology = pool.seats, pool.topology
    result.rank_set = pool.name
    result.hosts, result.devices = [seat.host for seat in seats], [seat.device for seat in seats]
    # Sharing is worth a note only where it is a choice.
    result.shared_device = pool.platform.can_share_devices and topology.shared
    if topology.node_count > 1:
        result.transport = ", ".join(sorted({s.transport.name for s in seats if s.transport}))
        if result.red:
            blocks = map(topology.ranks_on, range(topology.node_count))
            places = [f"{name_ranks(ranks)} on {seats[ranks[0]].host}" for ranks in blocks]
            headline, newline, rest = result.message.partition("\n")
            where = "; ".join(filter(None, [*places, result.transport]))
            result.message = f"{headline}\n({where}){newline}{rest}"


def _owner(config: RankConfig, case: Case) -> Sequence[str]:
    """The built-in adapters of one library share the state that it sets, as in a server."""
    if config.plugins:
        return case.op, case.provider
    provider = PROVIDERS.get((case.op, case.provider))  # Only the built-in ones are loaded here.
    return tuple(provider.libraries) if provider else ()


def _with_timing(checked: Outcome, timed: Outcome) -> Outcome:
    return replace(
        timed,
        error_share=checked.error_share,
        elements=checked.elements,
        judged=checked.judged,
        bounded=checked.bounded,
        departures=checked.departures,
        observed=checked.observed | timed.observed,
    )
