"""A rank's process: it joins the other ranks, and then answers commands until it is killed."""

import gc
import pickle
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from multiprocessing.connection import Connection

import torch

from bench import platforms, registry
from bench.inputs.domains import broken_limit
from bench.model.cases import Case
from bench.model.errors import Unsupported, UsageError
from bench.model.excerpts import MOST_SUMMARY, excerpt
from bench.model.nodes import host_name
from bench.model.results import Kind
from bench.planning.neighbours import neighbours
from bench.platforms.base import enter
from bench.platforms.transport import Transport, TransportWatch
from bench.registry import PROVIDERS, Provider
from bench.runner import memory
from bench.runner.messages import (
    CheckCase,
    CheckSeeds,
    Command,
    FindNeighbours,
    Phase,
    RepeatCall,
    Start,
    TimeCase,
)
from bench.runner.outcomes import Outcome, Seat, raised, refused, unusable
from bench.runner.rank import canary
from bench.runner.rank.context import Rank
from bench.runner.rank.large_trial import LargeTrial, is_large
from bench.runner.rank.repeats import Repeater
from bench.runner.rank.seeds import in_turn
from bench.runner.rank.state import ProcessState
from bench.runner.rank.timing import time_case
from bench.runner.rank.trial import Trial
from bench.system.privacy import redact

Setups = dict[Callable[[], object], Outcome | None]
"""Each provider's `setup` that has run, with the outcome of all its cases if it failed."""


def main(start: Start, rendezvous: platforms.Rendezvous, links: Sequence[Connection]) -> None:
    """There is one link for each rank of this process: several where ranks are threads."""
    platform = platforms.of(start.hardware)
    enter(platform, rendezvous)
    watch = platform.watch_transport(rendezvous.network) if rendezvous.network else None

    def loop(number: int) -> None:
        torch.set_grad_enabled(False)
        device = platform.device_name(rendezvous.topology.devices[number])
        seat = Seat(host_name(), device, _first_contact(platform, watch) if watch else None)
        state = ProcessState(guarded=not platform.ranks_are_threads)
        if number == rendezvous.rank:
            registry.load(start.config.op_plugins, start.selftest, state.forgetting)
            registry.load(start.config.plugins, around_each=state.of_provider)
        link = links[number - rendezvous.rank]
        rank = Rank(platform, number, link, start.inputs, state, explains=not start.selftest)
        _serve(rank, link, seat, start.sanitize)

    try:
        platform.serve(rendezvous, loop)
    except Exception as error:
        for link in links:
            link.send(raised(error, Kind.START_UP))


def _first_contact(platform: platforms.Platform, watch: TransportWatch) -> Transport:
    """A network that does not work then fails the start, and no provider is blamed for it."""
    ones = torch.ones(8).to(platform.device)
    torch.distributed.all_reduce(ones)
    ones.cpu()
    return watch.seen()


def _serve(rank: Rank, link: Connection, seat: Seat, sanitize: bool) -> None:
    setups: Setups = {}
    after_import, resident = rank.state.values(), memory.ResidentMemory()
    repeater = Repeater(rank)
    end_reports = rank.platform.mark_for_checker if sanitize else lambda: None
    end_reports()
    link.send(Outcome("passed", resident_bytes=resident.bytes(), seats=(seat,)))
    while True:
        request: Command = link.recv()
        turns = in_turn(rank, request) if isinstance(request, CheckSeeds) else [(request, None)]
        for command, prepared in turns:
            # Collecting an old graph or kernel while a graph is recorded ruins the recording.
            gc.disable()
            if isinstance(command, RepeatCall):
                with _watching_state(rank, command.case):
                    outcome = repeater.run(command)
            else:
                repeater.forget()
                outcome = _execute(rank, command, prepared, setups, repeater)
            gc.enable()
            end_reports()
            outcome.observed |= rank.state.changes()
            outcome.changed_state = rank.state.values() != after_import
            outcome.resident_bytes = resident.bytes()
            link.send_bytes(pickle.dumps(outcome))  # Quicker than `send`, which builds a pickler.
            if not outcome.lets_seeds_follow:
                break


def _execute(
    rank: Rank,
    command: CheckCase | FindNeighbours | TimeCase,
    prepared: Trial | None,
    setups: Setups,
    repeater: Repeater,
) -> Outcome:
    case = command.case
    provider = _provider_of(case)
    try:
        if provider.name != case.provider:
            raise LookupError(f"the plug-in did not register {case.provider} on this rank")
        if failure := _set_up(rank, provider, setups):
            return failure
        if limit := broken_limit(case, provider.domain, provider.features):
            return refused(Unsupported(limit))
        if isinstance(command, FindNeighbours):
            return Outcome("passed", neighbours=neighbours(case, provider))
        if isinstance(command, TimeCase):
            return time_case(rank, case, provider)
        make_trial = command.trial or (LargeTrial if is_large(case) else Trial)
        trial: Trial = prepared or make_trial(rank, case, provider, command.seed)
        with _watching_state(rank, case):
            outcome = trial.run()
        if command.hold and outcome.status == "passed" and trial.caller.copies_results:
            outcome.footprints = repeater.hold(trial)
        else:
            trial.release()
        return outcome
    except UsageError as error:
        return Outcome("error", Kind.HARNESS, excerpt(redact(str(error)), MOST_SUMMARY))
    except Exception as error:
        return raised(error, Kind.HARNESS)


def _provider_of(case: Case) -> Provider:
    return PROVIDERS.get((case.op, case.provider)) or canary.named(case.provider)


def _watching_state(rank: Rank, case: Case) -> AbstractContextManager[None]:
    """That is a tenth of a small case, and our own plain PyTorch code sets no state."""
    provider = _provider_of(case)
    plain = provider.name == "torch" and provider.built_in and case.mode == "eager"
    sets_none = plain or provider is canary.WITHIN_A_NODE
    return rank.state.staying_known() if sets_none else nullcontext()


def _set_up(rank: Rank, provider: Provider, setups: Setups) -> Outcome | None:
    if provider.setup is None:
        return None
    if provider.setup not in setups:
        setups[provider.setup] = None
        try:
            with rank.phase(Phase.SETUP), rank.state.of_provider():
                provider.setup()
        except Unsupported as refusal:
            setups[provider.setup] = refused(refusal)
        except Exception as error:
            setups[provider.setup] = unusable(provider, error)
    return setups[provider.setup]
