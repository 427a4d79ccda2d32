"""Makes the first call of a case that has passed again, under conditions that change no value."""

import gc
import time
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import torch

from bench.inputs.oracle import Payload
from bench.inputs.placement import AtEdge, Placed
from bench.model.errors import ContractError, Unsupported
from bench.model.results import Kind, Violation
from bench.numerics.bitwise import any_raised, unlike
from bench.ops import op_of
from bench.runner.messages import Race, Repeat, RepeatCall
from bench.runner.outcomes import Outcome, raised, refused
from bench.runner.rank.context import Rank
from bench.runner.rank.trial import Trial

KEPT_BYTES = 64 << 20
"""A larger mapping is given back after its case."""
LAUNCH_SECONDS, MOST_HEAD_START = 0.0005, 0.003
"""A stream is held up for this long and the host's time in a call, but no longer than that."""


class Repeater:
    """Holds on to a case's trial until the next one begins."""

    def __init__(self, rank: Rank) -> None:
        self._rank, self._platform = rank, rank.platform
        self._trial: Trial | None = None
        self._mappings: dict[int, torch.UntypedStorage] = {}
        """By an argument's position."""
        self._host_seconds = MOST_HEAD_START
        """How long the host spent in the last call."""
        self._held_if_leaking = 0
        """What a leak has left by now. A library's thread may free a call's buffers late."""

    def hold(self, trial: Trial) -> dict[str, int]:
        """Returns the footprint of each argument."""
        self._trial, self._held_if_leaking = trial, 0
        return {name: placed.footprint for name, placed in self._usual.items()}

    def forget(self) -> None:
        if self._trial:
            self._trial.release()
            self._trial = None
            self._mappings = {n: m for n, m in self._mappings.items() if m.nbytes() <= KEPT_BYTES}

    @property
    def _usual(self) -> dict[str, Placed]:
        assert self._trial
        arguments = self._trial.caller.first_arguments()
        return {name: each for name, each in arguments.items() if isinstance(each, Placed)}

    def run(self, command: RepeatCall) -> Outcome:
        outcome = Outcome("passed")
        try:
            gc.collect(0)
            before = self._held_bytes()
            outcome.violations = self._call_and_judge(command, outcome)
            growth = self._held_bytes() - before
            least = self._platform.least_leak(op_of(command.case).distributed)
            least *= len(command.repeats)
            outcome.growth = growth if growth >= least and before >= self._held_if_leaking else 0
            if not command.judged:
                self._held_if_leaking = before + least
        except Unsupported as refusal:
            return refused(refusal)
        except ContractError as broken:
            outcome.violations = [Violation(broken.kind, str(broken))]
        except Exception as error:
            if isinstance(error, torch.OutOfMemoryError) and command.judged:
                return refused(Unsupported("no device memory for another copy of its tensors"))
            return self._after_exception(error)
        if outcome.violations:
            outcome.status, outcome.kind = "failed", outcome.violations[0].kind
            outcome.message = "; ".join(violation.message for violation in outcome.violations)
        return outcome

    def _held_bytes(self) -> int:
        """An argument that a call keeps counts too: an engine passes a new one each time."""
        footprints = [placed.footprint for placed in self._usual.values()]
        kept = (
            (torch._C._storage_Use_Count(self._mappings[position]._cdata) - 1) * size
            for position, size in enumerate(footprints)
            if position in self._mappings
        )
        return self._platform.held_bytes() + sum(kept)

    def _call_and_judge(self, command: RepeatCall, outcome: Outcome) -> list[Violation]:
        assert self._trial
        first, differing, results = self._trial.caller.records[0], [], []
        for repeat in command.repeats:
            with self._platform.exact_allocations() if repeat.exact else nullcontext():
                arguments = self._place(repeat, outcome)
                with self._stream(repeat.race, arguments.values()):
                    outputs, seen = self._call(arguments, first.payload, repeat)
                    if command.judged and any_raised([*map(unlike, seen, first.first_seen)]):
                        copies = self._platform.snapshot(seen)
                        differing.append(self._trial.caller.record(first.payload, outputs, copies))
            if repeat.race is not Race.NONE:  # Or the next call finds the answer in its memory.
                results.append((outputs, seen))
                self._platform.synchronize()
            gc.collect(0)  # A tensor in a cycle is no leak.
        self._platform.synchronize()
        return self._trial.violations_of(differing) if differing else []

    def _call(
        self, arguments: Mapping[str, Placed | AtEdge], payload: Payload, repeat: Repeat
    ) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """The results, and what the next kernel on the stream sees of them."""
        assert self._trial
        began = time.perf_counter()
        for name, placed in arguments.items():
            placed.write(payload.own[name])
        tensors = {name: placed.tensor for name, placed in arguments.items()}
        outputs = self._trial.caller.call_again(tensors, dirty=not repeat.exact)
        seen = outputs if repeat.race is Race.NONE else self._platform.snapshot(outputs)
        if repeat.race is Race.DEFAULT_STREAM:  # In the other, the call may wait for the hold-up.
            self._host_seconds = time.perf_counter() - began
        return outputs, seen

    def _stream(
        self, race: Race, arguments: Iterable[Placed | AtEdge]
    ) -> AbstractContextManager[None]:
        if race is Race.NONE:
            return nullcontext()
        for placed in arguments if race is Race.PRODUCER else ():
            placed.blank()
        seconds = min(LAUNCH_SECONDS + 1.25 * self._host_seconds, MOST_HEAD_START)
        return self._platform.side_stream(seconds, is_busy=race is Race.PRODUCER)

    def _place(self, repeat: Repeat, outcome: Outcome) -> dict[str, Placed | AtEdge]:
        usual = self._usual
        arguments: dict[str, Placed | AtEdge] = dict(usual)
        positions = {name: position for position, name in enumerate(usual)}
        for name, at_end in repeat.edges:
            size = usual[name].footprint
            if repeat.exact:
                storage = torch.UntypedStorage(size, device=self._platform.device)
                outcome.addresses[storage.data_ptr()] = name
            else:
                try:
                    storage = self._mapping(positions[name], size)
                except OSError as error:
                    outcome.observed["unmapped pages"] = f"none beside {name}: {error}"
                    continue
            arguments[name] = usual[name].at_edge(storage, at_end)
        return arguments

    def _mapping(self, position: int, size: int) -> torch.UntypedStorage:
        if position not in self._mappings or self._mappings[position].nbytes() < size:
            self._mappings.pop(position, None)
            self._mappings[position] = self._platform.pages.storage(size)
        return self._mappings[position]

    def _after_exception(self, error: Exception) -> Outcome:
        failure = raised(error, Kind.EXCEPTION)
        try:
            self._platform.clear_launch_error()
            self._platform.synchronize()
        except RuntimeError as loss:  # A library may have had only its own word for that.
            return replace(failure, detail=f"{failure.detail}\nand then: {loss}")
        return replace(failure, healthy=True)
