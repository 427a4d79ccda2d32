"""Makes a case's calls on one rank, and records what they return for the judge."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import groupby
from typing import Any

import torch

from bench.inputs.allocations import DIRT, GuardedAllocations, dirty_free_blocks
from bench.inputs.oracle import Payload
from bench.inputs.placement import POISONS, Copied, Placed
from bench.inputs.sequences import Step, steps
from bench.model.cases import Case
from bench.model.departures import Departures
from bench.model.errors import ContractError, Unsupported
from bench.model.results import Kind, Violation
from bench.ops import State, op_of
from bench.registry import Provider
from bench.runner.messages import Phase
from bench.runner.rank import modes
from bench.runner.rank.arguments import Arguments
from bench.runner.rank.context import Rank
from bench.runner.rank.judging.records import Record
from bench.runner.rank.modes.base import bind
from bench.runner.rank.modes.witness import Witness


class Caller:
    """`records`, `violations` and `witness` hold what was seen so far, even if a call raises."""

    copies_results = True
    has_first_call_deadline = True

    def __init__(
        self, rank: Rank, case: Case, provider: Provider, departures: Departures, seed: int
    ) -> None:
        self._rank, self._case, self._provider = rank, case, provider
        self._op, self._platform = op_of(case), rank.platform
        self._group = rank.group(case) if self._op.distributed else None
        self._steps, self._subject = steps(case), (case.op, case.provider, case.dtype)
        alone = self._op.only_communicates and case.group_size == 1
        self._may_return_input = departures.in_place or alone
        self._fill_offset = zlib.crc32(f"{case.sample.name}/{case.dtype}/{seed}".encode())
        """Makes cases start at different places in the cycles of poison and of dirt."""
        self._state: dict[str, torch.Tensor] = {}
        """The op's state, as the last call left it."""
        self._function: Callable[..., Any] | None = None
        self._mode: modes.Mode | None = None
        self._allocations: GuardedAllocations | None = None
        """Of the call that has just returned, until they are checked."""
        out_dirt = self._dirt(0) if provider.out else None
        self.arguments = Arguments(rank, case, departures, seed, out_dirt)
        self.witness = Witness(provider.evidence)
        self.records: list[Record] = []
        self.violations: list[Violation] = []
        self.observed: dict[str, str] = {}

    def draw_payloads(self) -> list[Payload]:
        return [self.arguments.payload(step) for step in self._steps]

    def bind_early(self) -> None:
        """Unless that runs the provider's own code, which belongs to its turn."""
        if not self._provider.factory:
            self._bound_function(self._steps[0].extra_rows)

    def call_all(self, payloads: Sequence[Payload]) -> None:
        self._platform.cpu_fallbacks()
        for in_burst, calls in groupby(enumerate(self._steps), lambda call: call[1].in_burst):
            # Between the calls of a burst there are only copies, and no time to lose.
            with self._rank.state.of_provider() if in_burst else nullcontext():
                for number, step in calls:
                    try:
                        self._call(number, step, self._with_state(step, payloads[number]))
                    except (Unsupported, ContractError):
                        # A call that refuses must leave its arguments alone too.
                        self._platform.clear_launch_error()
                        self.note_damage()
                        raise
        self._platform.synchronize()
        if any(step.in_burst for step in self._steps):
            self.violations.extend(self.arguments.damage_around_outs())
        if fallbacks := self._platform.cpu_fallbacks():
            raise ContractError(Kind.CPU_FALLBACK, f"{', '.join(fallbacks)} ran on the CPU")
        if self._mode:
            with self._rank.state.of_provider():
                self.observed |= self._mode.finish()

    def _with_state(self, step: Step, payload: Payload) -> Payload:
        """A step with a value pattern of its own starts afresh, and so does one of another size."""
        carried = {
            name: values.to(payload.own[name].device)
            for name, values in self._state.items()
            if not step.values and values.shape == payload.own[name].shape
        }
        return replace(payload, own=payload.own | carried, carried=carried) if carried else payload

    def _call(self, number: int, step: Step, payload: Payload) -> None:
        size, arguments = step.extra_rows, self.arguments
        mode = None if step.eager or self._case.mode == "eager" else self._prepared_mode(size)
        if step.in_burst:
            arguments.write(size, payload)
        else:
            poison = POISONS[(self._fill_offset + number) % len(POISONS)]
            arguments.write_amid_poison(size, payload, poison)
        if step.slow_rank == arguments.group_rank:
            self._platform.stall()
        if number % 32 == 31:
            self._rank.begin(Phase.NEXT_CALLS)

        with self._deadline():
            if mode or step.in_burst:
                with self._rank.state.of_provider():
                    returned = mode(size) if mode else self._watched_call(size, nullcontext())
            else:
                returned = self._guarded_call(number, size)
            outputs = [*self._as_tensors(returned), *arguments.buffers(size)]
            if step.in_burst and not self._may_return_input:
                arguments.overwrite_inputs(size)
            first_seen = self._platform.snapshot(outputs) if self.copies_results else outputs
            if number == 0:
                self._platform.synchronize()
        self._rank.called.add(self._subject)  # Not after a refusal, which compiles nothing.
        record = self.record(payload, outputs, first_seen)
        reused = self._may_return_input or self._provider.out or bool(mode and mode.reuses_results)
        if self.copies_results and not reused:  # Later calls must leave these as they are.
            record.kept = outputs[: len(outputs) - len(self._op.buffers)]
        self.records.append(record)
        seen = dict(zip(self._op.results, first_seen, strict=True))
        self._state = {k: v for k, v in seen.items() if isinstance(self._op.results[k], State)}
        self.note_damage()

    def record(
        self, payload: Payload, outputs: list[torch.Tensor], first_seen: list[torch.Tensor]
    ) -> Record:
        strides = [output.stride() for output in outputs]
        devices = [output.device for output in outputs]
        if self._op.seen_by_oracle:
            seen = dict(zip(self._op.results, first_seen, strict=True))
            payload = replace(payload, actual={k: seen[k] for k in self._op.seen_by_oracle})
        return Record(payload, first_seen, [], strides, devices)

    def first_arguments(self) -> dict[str, Placed | Copied]:
        return self.arguments.by_size[self._steps[0].extra_rows]

    def call_again(self, tensors: Mapping[str, torch.Tensor], dirty: bool) -> list[torch.Tensor]:
        """An eager call that is not recorded. New tensors may be as `dirty` as in the first."""
        assert self._function
        dirt = GuardedAllocations(self._platform.device, self._dirt(0)) if dirty else nullcontext()
        with self._rank.state.of_provider(), dirt:
            returned = self._function(*tensors.values())
        return [*self._as_tensors(returned), *(tensors[name] for name in self._op.buffers)]

    def _deadline(self) -> AbstractContextManager[None]:
        first = self._subject not in self._rank.called or self._platform.compiles_every_call
        has_own = first and self.has_first_call_deadline
        return self._rank.phase(Phase.FIRST_CALL) if has_own else nullcontext()

    def _bound_function(self, size: int) -> Callable[..., Any]:
        if self._function is None:
            tensors = self.arguments.tensors(size)
            with self._rank.state.of_provider() if self._provider.factory else nullcontext():
                self._function = bind(self._provider, self._case, tensors, self._group)
        return self._function

    def _watched_call(self, size: int, guard: AbstractContextManager[Any]) -> Any:
        assert self._function
        tensors = self.arguments.tensors(size)
        with self.witness.watch(tensors[0]), guard:
            return self._function(*tensors)

    def _guarded_call(self, number: int, size: int) -> Any:
        """An eager call on a dirty allocator."""
        self._bound_function(size)
        device, first = self._platform.device, self.arguments.tensors(size)[0]
        dirt = self._dirt(number)
        allocations, guarded = GuardedAllocations(device, dirt), self._platform.exposes_memory
        if guarded:
            dirty_free_blocks((first.nbytes, first.numel()), device, dirt)
        with self._rank.state.of_provider():
            returned = self._watched_call(size, allocations if guarded else nullcontext())
        self._allocations = allocations
        return returned

    def note_damage(self) -> None:
        allocations, self._allocations = self._allocations, None
        self.violations += self.arguments.damage(allocations)

    def _dirt(self, number: int) -> int:
        return DIRT[(self._fill_offset + number) % len(DIRT)]

    def _prepared_mode(self, size: int) -> modes.Mode:
        if self._mode is None:
            call = modes.Call(
                self._provider,
                self._platform,
                self._bound_function(self._steps[0].extra_rows),
                self.arguments.tensors,
                list(self.arguments.by_size),
                self._rank.phase,
                self.witness,
                self.arguments.growing_axes(),
            )
            with self._rank.state.of_provider():
                self._mode = modes.BY_NAME[self._case.mode](call)
        self._mode.prepare(size)
        return self._mode

    def _as_tensors(self, returned: Any) -> list[torch.Tensor]:
        names = [name for name in self._op.results if name not in self._op.buffers]
        if not names:  # All is in the buffers, which a call may or may not return.
            return []
        outputs = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(outputs) != len(names) or not all(isinstance(o, torch.Tensor) for o in outputs):
            found = ", ".join(type(output).__name__ for output in outputs[:4]) or "nothing"
            raise ContractError(Kind.WRONG_TYPE, f"returned {found} in place of {', '.join(names)}")
        for name, output in zip(names, outputs, strict=True):
            if output.layout != torch.strided or output.is_nested or output.is_quantized:
                raise ContractError(Kind.WRONG_TYPE, f"{name} is not a plain dense tensor")
        # A functional collective's result is complete once something uses it.
        outputs = [output.wait() if hasattr(output, "wait") else output for output in outputs]
        return [output.resolve_neg() if output.is_neg() else output for output in outputs]
