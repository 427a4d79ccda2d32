"""One case on one rank: make every call, then judge every result."""

from __future__ import annotations

import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

import torch

from bench import modes
from bench.inputs.allocations import DIRT, GuardedAllocations, dirty_free_blocks
from bench.inputs.layouts import POISONS, Copied, Placed
from bench.inputs.oracle import Payload
from bench.inputs.payloads import as_given, is_past_int32, shapes_on_rank
from bench.inputs.sequences import Step, steps
from bench.model.cases import Case, Sample
from bench.model.departures import Departures
from bench.model.errors import ContractError, Unavailable, Unsupported
from bench.model.phases import Phase
from bench.model.results import Kind, Violation
from bench.modes.base import bind
from bench.modes.witness import Witness
from bench.ops import OPS, State
from bench.registry import Provider
from bench.runner.explanations import advice, explaining_departures
from bench.runner.judge import Judge, Record
from bench.runner.verdicts import Verdict, raised, unusable, worst_of_each

if TYPE_CHECKING:
    from bench.runner.rank import Rank


def _is_api_mismatch(error: Exception) -> bool:
    """Whether the adapter itself, not code in the library, met a missing name or argument."""
    raised_in = traceback.extract_tb(error.__traceback__)[-1].filename
    return (
        isinstance(error, ImportError | AttributeError | TypeError)
        and "/bench/providers/" in raised_in
    )


class Trial:
    def __init__(self, rank: Rank, case: Case, provider: Provider, seed: int) -> None:
        self._rank, self._case, self._provider = rank, case, provider
        self._op, self._platform = OPS[case.op], rank.platform
        self._declared = rank.departures(provider, case.dtype)
        self._departures = Departures(**self._declared)
        groups = case.sample.groups(case.world_size)
        members = next(group for group in groups if rank.number in group)
        self._place_in_group = members.index(rank.number)
        self._group = rank.group(case) if self._op.distributed else None
        self._steps = steps(case)
        alone = self._op.only_communicates and case.group_size == 1
        self._may_return_input = self._departures.in_place or alone
        self._huge = is_past_int32(self._op, case.sample)
        self._turn = zlib.crc32(f"{case.sample.name}/{case.dtype}/{seed}".encode())
        self._stream = f"{seed}/{case.world_size}/{members[0]}"
        self._payloads: dict[tuple[int, int, str], Payload] = {}
        self._slots: dict[int, dict[str, Placed | Copied]] = {}
        self._records: list[Record] = []
        self._state: dict[str, torch.Tensor] = {}
        """The op's state, as the last call left it."""
        self._violations: list[Violation] = []
        self._observed: dict[str, str] = {}
        self._armed = False
        """The arguments lie amid poison, and have not been checked since."""
        self._witness = Witness(provider.evidence)
        self._function: Callable[..., Any] | None = None
        self._mode: modes.Mode | None = None

    def run(self) -> Verdict:
        with self._rank.phase(Phase.LARGE_INPUT) if self._huge else nullcontext():
            verdict = self._outcome()
        verdict.calls, verdict.departures = len(self._records), self._declared
        if self._huge or "far" in self._case.sample.layouts.values():
            self._slots.clear()
            self._records.clear()
            self._platform.release_memory()
        return verdict

    def _outcome(self) -> Verdict:
        try:
            payloads = [self._payload(step) for step in self._steps]
        except RuntimeError as error:
            if "far" in self._case.sample.layouts.values() and "memory" in str(error):
                return Verdict(
                    "skipped", Kind.PLATFORM, "no memory for a view that spans 2^31 elements"
                )
            raise
        try:
            self._make_calls(payloads)
        except Unsupported as refusal:
            verdict = self._judge()
            if not verdict.red:
                kind = Kind.PLATFORM if isinstance(refusal, Unavailable) else Kind.UNSUPPORTED
                verdict = Verdict("skipped", kind, str(refusal) or "refused by the provider")
            return replace(verdict, refused=True)
        except ContractError as broken:
            self._violations.append(Violation(broken.kind, str(broken)))
        except Exception as error:
            return self._after_exception(error)
        return self._judge()

    def _make_calls(self, payloads: list[Payload]) -> None:
        self._platform.cpu_fallbacks()
        for rushed, calls in groupby(enumerate(self._steps), lambda call: call[1].rushed):
            # Between the calls of a burst there are only copies, and no time to lose.
            with self._rank.state.of_provider() if rushed else nullcontext():
                for number, step in calls:
                    self._take_or_check(number, step, self._with_state(step, payloads[number]))
        self._platform.synchronize()
        if fallbacks := self._platform.cpu_fallbacks():
            raise ContractError(Kind.CPU_FALLBACK, f"{', '.join(fallbacks)} ran on the CPU")
        if self._mode:
            with self._rank.state.of_provider():
                self._observed |= self._mode.finish()

    def _take_or_check(self, number: int, step: Step, payload: Payload) -> None:
        """A call that refuses must leave its arguments alone too."""
        try:
            self._take(number, step, payload)
        except (Unsupported, ContractError):
            self._platform.clear_launch_error()
            if self._armed:
                self._check_arguments(step.extra_rows, payload)
            raise

    def _judge(self) -> Verdict:
        setting = (self._case, self._place_in_group, self._departures, self._platform.device)
        if self._case.sample.tiled:
            self._platform.synchronize()
            self._rank.begin(Phase.JUDGING)
        self._rank.state.settle()
        verdict = Judge(*setting).judge(self._records)
        if verdict.violations:
            self._rank.begin(Phase.JUDGING)
        changes = explaining_departures(*setting, self._records, verdict)
        verdict.observed |= self._observed | self._witness.observed()
        # A library need not launch a kernel for an empty output.
        fallbacks = [] if self._records and not verdict.elements else self._witness.violations
        verdict.violations[:0] = worst_of_each(self._violations + fallbacks)
        if verdict.violations:
            verdict.kind = verdict.violations[0].kind
            verdict.status = "error" if verdict.kind == Kind.CPU_FALLBACK else "failed"
            words = [violation.message for violation in verdict.violations]
            verdict.message = "; ".join([*words, advice(changes)] if changes else words)
        return verdict

    def _after_exception(self, error: Exception) -> Verdict:
        if self._huge and isinstance(error, torch.OutOfMemoryError):
            reason = "not enough free device memory for more than 2^31 elements"
            return Verdict("skipped", Kind.PLATFORM, reason, healthy=False)
        api_moved = self._provider.libraries and _is_api_mismatch(error)
        failure = unusable(self._provider, error) if api_moved else raised(error, Kind.EXCEPTION)
        # A half-built graph may be left behind.
        graphs = self._case.mode in ("graph", "reduce-overhead")
        try:
            self._platform.clear_launch_error()
            self._platform.synchronize()
            earlier = self._judge()
            earlier.healthy = not (graphs or self._platform.compiles_every_call)
        except RuntimeError:  # The device is lost, and with it what the earlier calls returned.
            earlier = Verdict("error", violations=worst_of_each(self._violations), healthy=False)
        return replace(
            earlier,
            status="error",
            kind=failure.kind,
            message=f"{failure.message}\nbefore that: {earlier.message}"
            if earlier.message
            else failure.message,
            detail=failure.detail,
            violations=[Violation(failure.kind, failure.message), *earlier.violations],
        )

    def _payload(self, step: Step) -> Payload:
        key = (step.payload, step.extra_rows, step.values)
        if key not in self._payloads:
            sample = self._sample(step)
            everyone = self._rank.draw(self._case, sample, f"{self._stream}/{step.payload}")
            own = {
                name: as_given(stacked[self._place_in_group], self._departures)
                for name, stacked in everyone.items()
            }
            if self._platform.placement is Placed:
                own = {name: values.to(self._platform.device) for name, values in own.items()}
            self._payloads[key] = Payload(sample, everyone, own)
            if step.extra_rows not in self._slots:
                self._slots[step.extra_rows] = self._place(sample, own)
        return self._payloads[key]

    def _sample(self, step: Step) -> Sample:
        sample = self._case.sample
        if step.values:
            sample = replace(sample, values=step.values)
        return self._grown(sample, step.extra_rows) if step.extra_rows else sample

    def _grown(self, sample: Sample, rows: int) -> Sample:
        return self._op.fit(sample.resized(0, sample.shape[0] + rows), self._case.group_size)

    def _growing_axes(self) -> list[list[int]]:
        sample = self._case.sample
        small, large = (shapes_on_rank(self._case, s) for s in (sample, self._grown(sample, 1024)))
        return [[n for n, size in enumerate(small[k]) if size != large[k][n]] for k in small]

    def _place(self, sample: Sample, own: dict[str, torch.Tensor]) -> dict[str, Placed | Copied]:
        platform, layouts = self._platform, sample.layouts
        return {
            name: platform.placement(
                shape, own[name].dtype, layouts.get(name, "dense"), platform.device
            )
            for name, shape in shapes_on_rank(self._case, sample).items()
        }

    def _with_state(self, step: Step, payload: Payload) -> Payload:
        """A step with a value pattern of its own starts afresh, and so does one of another size."""
        carried = {
            name: values.to(payload.own[name].device)
            for name, values in self._state.items()
            if not step.values and values.shape == payload.own[name].shape
        }
        return replace(payload, own=payload.own | carried, carried=carried) if carried else payload

    def _tensors(self, size: int) -> list[torch.Tensor]:
        return [placed.tensor for placed in self._slots[size].values()]

    def _take(self, number: int, step: Step, payload: Payload) -> None:
        size, slot = step.extra_rows, self._slots[step.extra_rows]
        mode = None if step.eager or self._case.mode == "eager" else self._prepared_mode(size)
        for name, placed in slot.items():
            if step.rushed:
                placed.write(payload.own[name])
            else:
                placed.arm(payload.own[name], POISONS[(self._turn + number) % len(POISONS)])
        self._armed = not step.rushed
        if step.slow_rank == self._place_in_group:
            self._platform.stall()
        if number % 32 == 31:
            self._rank.begin(Phase.NEXT_CALLS)

        with self._deadline():
            if mode or step.rushed:
                with self._rank.state.of_provider():
                    returned = mode(size) if mode else self._watched_call(size)
            else:
                returned = self._guarded_call(number, size)
            outputs = [
                *self._as_tensors(returned),
                *(slot[name].tensor for name in self._op.buffers),
            ]
            if step.rushed and not self._may_return_input:
                self._overwrite_inputs(size)
            first_seen = outputs if self._huge else self._platform.snapshot(outputs)
            if number == 0:
                self._platform.synchronize()
        reused = self._may_return_input or self._huge or bool(mode and mode.reuses_results)
        strides = [output.stride() for output in outputs]
        devices = [output.device for output in outputs]
        seen = dict(zip(self._op.results, first_seen, strict=True))
        self._state = {k: v for k, v in seen.items() if isinstance(self._op.results[k], State)}
        if self._op.seen_by_oracle:
            payload = replace(payload, actual={k: seen[k] for k in self._op.seen_by_oracle})
        kept = [] if reused else outputs[: len(outputs) - len(self._op.buffers)]
        self._records.append(Record(payload, first_seen, kept, strides, devices))
        if self._armed:
            self._check_arguments(size, payload)

    @contextmanager
    def _deadline(self) -> Iterator[None]:
        key = (self._case.op, self._case.provider, self._case.dtype)
        first = not self._huge and (
            key not in self._rank.called or self._platform.compiles_every_call
        )
        with self._rank.phase(Phase.FIRST_CALL) if first else nullcontext():
            yield
        self._rank.called.add(key)  # Not after a refusal, which compiles nothing.

    def _bound_function(self, size: int) -> Callable[..., Any]:
        if self._function is None:
            with self._rank.state.of_provider() if self._provider.factory else nullcontext():
                self._function = bind(self._provider, self._case, self._tensors(size), self._group)
        return self._function

    def _watched_call(self, size: int, *guards: AbstractContextManager[Any]) -> Any:
        assert self._function
        with self._witness.watch(), ExitStack() as stack:
            for guard in guards:
                stack.enter_context(guard)
            return self._function(*self._tensors(size))

    def _guarded_call(self, number: int, size: int) -> Any:
        """An eager call on a dirty allocator."""
        self._bound_function(size)
        device, first = self._platform.device, self._tensors(size)[0]
        dirt = DIRT[(self._turn + number) % len(DIRT)]
        allocations, guards = GuardedAllocations(device, dirt), []
        if self._platform.placement is Placed:
            dirty_free_blocks((first.nbytes, first.numel()), device, dirt)
            guards.append(allocations)
        with self._rank.state.of_provider():
            returned = self._watched_call(size, *guards)
        if overrun := allocations.overrun():
            self._violations.append(Violation(Kind.OUT_OF_BOUNDS, f"the call {overrun}"))
        return returned

    def _prepared_mode(self, size: int) -> modes.Mode:
        if self._mode is None:
            call = modes.Call(
                self._provider,
                self._platform,
                self._bound_function(self._steps[0].extra_rows),
                self._tensors,
                list(self._slots),
                self._rank.phase,
                self._witness,
                self._growing_axes(),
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
        # A functional collective's result is complete once something uses it.
        return [output.wait() if hasattr(output, "wait") else output for output in outputs]

    def _overwrite_inputs(self, size: int) -> None:
        for name, placed in self._slots[size].items():
            if name not in self._op.buffers:
                placed.overwrite()

    def _check_arguments(self, size: int, payload: Payload) -> None:
        self._armed = False
        for name, placed in self._slots[size].items():
            writable = self._op.signature[name].may_be_overwritten
            in_place = name in self._op.buffers or (self._departures.in_place and writable)
            values = payload.own[name]
            damage = placed.damage(values, in_place)
            if damage == "surroundings":
                message = f"the call wrote to the memory around its argument {name}"
                self._violations.append(Violation(Kind.OUT_OF_BOUNDS, message))
            if damage == "input" or (damage and not in_place and placed.changed()):
                message = f"the call changed its argument {name}"
                if writable and placed.damage(values, in_place=True) != "input":
                    message += f"; {advice([{'in_place': True}])}"
                self._violations.append(Violation(Kind.INPUT_MODIFIED, message))
