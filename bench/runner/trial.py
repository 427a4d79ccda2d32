"""One case on one rank: make every call, then judge every result."""

from __future__ import annotations

import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from bench import modes
from bench.model.cases import Case, Sample
from bench.model.departures import Departures
from bench.model.errors import ContractError, Unsupported
from bench.model.results import Kind
from bench.modes.base import bind
from bench.ops import OPS
from bench.probes.allocations import DIRT, GuardedAllocations, soil
from bench.probes.coverage import is_past_int32
from bench.probes.layouts import POISONS, Copied, Placed
from bench.probes.payloads import as_given, shape_on_rank
from bench.probes.sequences import Step, steps
from bench.registry import Provider
from bench.runner.judge import Judge, Payload, Record
from bench.runner.verdicts import Verdict, raised, unusable

if TYPE_CHECKING:
    from bench.runner.rank import Rank

_DAMAGE = {
    "input": (Kind.INPUT_MODIFIED, "the call changed its argument {}"),
    "surroundings": (Kind.OUT_OF_BOUNDS, "the call wrote to the memory around its argument {}"),
}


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
        self._declared = provider.departures_on(self._platform.hardware.departures)
        self._departures = Departures.of(self._declared)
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
        self._violations: list[ContractError] = []
        self._observed: dict[str, str] = {}
        self._function: Callable[..., Any] | None = None
        self._mode: modes.Mode | None = None

    def run(self) -> Verdict:
        with self._rank.phase("large input") if self._huge else nullcontext():
            verdict = self._outcome()
        verdict.calls, verdict.departures = len(self._records), self._declared
        if self._huge or "far" in self._case.sample.layouts.values():
            self._slots.clear()
            self._records.clear()
            self._platform.release_memory()
        return verdict

    def _outcome(self) -> Verdict:
        refusal = None
        try:
            payloads = [self._payload(step) for step in self._steps]
        except RuntimeError as error:
            if "far" in self._case.sample.layouts.values() and "memory" in str(error):
                return Verdict(
                    "skipped", Kind.PLATFORM, "no memory for a view that spans 2^31 elements"
                )
            raise
        self._platform.cpu_fallbacks()
        try:
            for number, (step, payload) in enumerate(zip(self._steps, payloads, strict=True)):
                self._take(number, step, payload)
            self._platform.synchronize()
            if fallbacks := self._platform.cpu_fallbacks():
                raise ContractError(Kind.CPU_FALLBACK, f"{', '.join(fallbacks)} ran on the CPU")
            self._observed |= self._mode.finish() if self._mode else {}
        except Unsupported as refused:
            refusal = str(refused) or "refused by the provider"
        except ContractError as violation:
            self._violations.append(violation)
        except Exception as error:
            if self._huge and isinstance(error, torch.OutOfMemoryError):
                reason = "not enough free device memory for more than 2^31 elements"
                return Verdict("skipped", Kind.PLATFORM, reason, healthy=False)
            api_moved = self._provider.libraries and _is_api_mismatch(error)
            verdict = (
                unusable(self._provider, error) if api_moved else raised(error, Kind.EXCEPTION)
            )
            verdict.healthy = self._device_survived()
            return verdict

        judge = Judge(self._case, self._place_in_group, self._departures, self._platform.device)
        verdict = judge.verdict(self._records, self._violations)
        verdict.observed |= self._observed
        verdict.refused = refusal is not None
        if refusal and verdict.status == "passed":
            return Verdict("skipped", Kind.UNSUPPORTED, refusal, refused=True)
        return verdict

    def _device_survived(self) -> bool:
        if self._platform.compiles_every_call or self._case.mode in ("graph", "reduce-overhead"):
            return False  # A half-built graph may be left behind.
        try:
            self._platform.synchronize()
        except RuntimeError:
            return False
        return True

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
        return sample.resized(0, sample.shape[0] + step.extra_rows) if step.extra_rows else sample

    def _place(self, sample: Sample, own: dict[str, torch.Tensor]) -> dict[str, Placed | Copied]:
        slot: dict[str, Placed | Copied] = {}
        for name, argument in self._op.arguments(sample).items():
            shape = shape_on_rank(argument, self._case.group_size)
            layout = sample.layouts.get(name, "dense")
            slot[name] = self._platform.placement(
                shape, own[name].dtype, layout, self._platform.device
            )
        return slot

    def _tensors(self, size: int) -> list[torch.Tensor]:
        return [placed.tensor for placed in self._slots[size].values()]

    def _take(self, number: int, step: Step, payload: Payload) -> None:
        size, slot = step.extra_rows, self._slots[step.extra_rows]
        eager = step.eager or self._case.mode == "eager"
        if not eager:
            self._mode = self._mode or self._make_mode()
            self._mode.prepare(size)
        for name, placed in slot.items():
            if step.rushed:
                placed.write(payload.own[name])
            else:
                placed.arm(payload.own[name], POISONS[(self._turn + number) % len(POISONS)])
        if step.slow_rank == self._place_in_group:
            self._platform.stall()
        if number % 32 == 31:
            self._rank.report_progress()

        with self._deadline():
            if self._mode and not eager:
                returned = self._mode(size)
            elif step.rushed:
                returned = self._bound_function(size)(*self._tensors(size))
            else:
                returned = self._watched_call(number, size)
            outputs = self._as_tensors(returned)
            if step.rushed and not self._may_return_input:
                self._spoil(size)
            first_seen = outputs if self._huge else self._platform.snapshot(outputs)
            if number == 0:
                self._platform.synchronize()
        reused = self._may_return_input or self._huge
        reused |= bool(self._mode and not eager and self._mode.reuses_results)
        strides = [output.stride() for output in outputs]
        devices = [output.device for output in outputs]
        self._records.append(
            Record(payload, first_seen, None if reused else outputs, strides, devices)
        )
        if not step.rushed:
            self._check_arguments(size, payload)

    @contextmanager
    def _deadline(self) -> Iterator[None]:
        key = (self._case.op, self._case.provider, self._case.dtype)
        first = not self._huge and (
            key not in self._rank.called or self._platform.compiles_every_call
        )
        with self._rank.phase("first call") if first else nullcontext():
            yield
        self._rank.called.add(key)  # Not after a refusal, which compiles nothing.

    def _bound_function(self, size: int) -> Callable[..., Any]:
        if self._function is None:
            self._function = bind(self._provider, self._case, self._tensors(size), self._group)
        return self._function

    def _watched_call(self, number: int, size: int) -> Any:
        """An eager call, on a dirty allocator, with the provider's evidence collected."""
        function, tensors = self._bound_function(size), self._tensors(size)
        device, evidence = self._platform.device, self._provider.evidence
        dirt = DIRT[(self._turn + number) % len(DIRT)]
        allocations = GuardedAllocations(device, dirt)
        with ExitStack() as watching:
            sightings = watching.enter_context(evidence.watch()) if evidence else None
            if self._platform.placement is Placed:
                soil((tensors[0].nbytes, tensors[0].numel()), device, dirt)
                watching.enter_context(allocations)
            returned = function(*tensors)
        if overrun := allocations.overrun():
            self._violations.append(ContractError(Kind.OUT_OF_BOUNDS, f"the call {overrun}"))
        if evidence and not sightings:
            self._violations.append(
                ContractError(Kind.FALLBACK, f"{evidence.of} did not handle the call")
            )
        elif evidence:
            self._observed["handled by"] = ", ".join(sorted(set(sightings or ())))
        return returned

    def _make_mode(self) -> modes.Mode:
        call = modes.Call(
            self._provider,
            self._platform,
            self._bound_function(self._steps[0].extra_rows),
            self._tensors,
            list(self._slots),
            self._rank.phase,
        )
        return modes.BY_NAME[self._case.mode](call)

    def _as_tensors(self, returned: Any) -> list[torch.Tensor]:
        outputs = list(returned) if isinstance(returned, tuple | list) else [returned]
        names = self._op.outputs
        if len(outputs) != len(names) or not all(isinstance(o, torch.Tensor) for o in outputs):
            found = ", ".join(type(output).__name__ for output in outputs[:4]) or "nothing"
            raise ContractError(Kind.WRONG_TYPE, f"returned {found} in place of {', '.join(names)}")
        # A functional collective's result is complete once something uses it.
        return [output.wait() if hasattr(output, "wait") else output for output in outputs]

    def _spoil(self, size: int) -> None:
        for placed in self._slots[size].values():
            placed.spoil()

    def _check_arguments(self, size: int, payload: Payload) -> None:
        for name, placed in self._slots[size].items():
            read_only = name in self._op.weights or self._op.holds_indices(name)
            in_place = self._departures.in_place and not read_only
            if damage := placed.damage(payload.own[name], in_place):
                kind, message = _DAMAGE[damage]
                self._violations.append(ContractError(kind, message.format(name)))
