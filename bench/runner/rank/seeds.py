"""Prepares the trials of several seeds in one go.

Most of a small trial is Python that has left the processor's caches since it last ran. Drawing
many inputs in a row, and then asking for their oracles in a row, takes about half the time.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from bench.model.cases import Case
from bench.registry import PROVIDERS
from bench.runner.messages import CheckCase, CheckSeeds
from bench.runner.rank.context import Rank
from bench.runner.rank.trial import Trial

DRAWING_SECONDS = 0.005
"""Of processor time, for one go. That also bounds the memory, and the delay of the first seed."""


def in_turn(rank: Rank, command: CheckSeeds) -> Iterator[tuple[CheckCase, Trial | None]]:
    """Each seed's command, with its trial unless that could not be prepared."""
    trials: list[Trial] = []
    for number, seed in enumerate(command.seeds):
        if not trials:
            with suppress(Exception):  # It comes again in the turn of the seed that it belongs to.
                trials = _prepared(rank, command.case, command.seeds[number:])
        yield CheckCase(command.case, seed), trials.pop(0) if trials else None


def _prepared(rank: Rank, case: Case, seeds: Sequence[int]) -> list[Trial]:
    rank.state.settle()
    provider, trials = PROVIDERS[case.op, case.provider], []
    enough = time.thread_time() + DRAWING_SECONDS
    for seed in seeds:
        trials.append(Trial(rank, case, provider, seed))
        trials[-1].caller.draw_payloads()
        if time.thread_time() > enough:
            break
    for trial in trials:
        trial.foresee()
    return trials
