"""A case's arguments on one rank's device: drawn, laid out, refilled, and checked after a call."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace

import torch

from bench.inputs.allocations import GuardedAllocations
from bench.inputs.oracle import Payload
from bench.inputs.payloads import as_given, shapes_on_rank
from bench.inputs.placement import POISONS, Copied, Placed
from bench.inputs.sequences import Step
from bench.model.cases import Case, Sample
from bench.model.departures import Departures
from bench.model.results import Kind, Violation
from bench.numerics.bitwise import any_raised
from bench.ops import op_of
from bench.platforms import Platform
from bench.runner.messages import Phase
from bench.runner.rank.context import Rank
from bench.runner.rank.destinations import Destination, destinations
from bench.runner.rank.judging.explanations import advice


def own_values(
    platform: Platform, everyone: Mapping[str, torch.Tensor], rank: int, departures: Departures
) -> dict[str, torch.Tensor]:
    """The values of one rank of the group, ready to be written into its arguments.

    `everyone` must be kept until the device has been waited for.
    """
    own = {}
    for name, stacked in everyone.items():
        drawn = stacked[rank]
        own[name] = values = as_given(drawn, departures)
        if platform.exposes_memory:
            needs_no_temporary = values is drawn and drawn.is_contiguous()
            own[name] = values.to(platform.device, non_blocking=needs_no_temporary)
    return own


def allocate(
    platform: Platform,
    case: Case,
    sample: Sample,
    own: Mapping[str, torch.Tensor],
    outs: Mapping[str, Destination],
) -> dict[str, Placed | Copied]:
    """Each argument in the sample's layout, with no values in it yet."""
    placement = Placed if platform.exposes_memory else Copied
    forms = {
        name: (shape, own[name].dtype, sample.layouts.get(name, "dense"))
        for name, shape in shapes_on_rank(case, sample).items()
    }
    return {name: placement(*form, platform.device) for name, form in {**forms, **outs}.items()}


class Arguments:
    """There is one set of tensors for each size. A size is a step's number of extra rows."""

    def __init__(
        self, rank: Rank, case: Case, departures: Departures, seed: int, out_dirt: int | None
    ) -> None:
        """With `out_dirt` there are `out` arguments too, which hold that byte before each call."""
        self._out_dirt = out_dirt
        self._blanks: dict[int, dict[str, torch.Tensor]] = {}
        """The values of the `out` arguments, by size."""
        self._rank, self._case, self._op, self._departures = rank, case, op_of(case), departures
        members = next(g for g in case.sample.groups(case.world_size) if rank.number in g)
        self.group_rank = members.index(rank.number)
        self._stream = f"{seed}/{case.world_size}/{members[0]}"
        self._payloads: dict[tuple[int, int, str], Payload] = {}
        self.by_size: dict[int, dict[str, Placed | Copied]] = {}
        self._unchecked: tuple[int, Payload] | None = None
        """The size and values that were last written amid poison, until they are checked."""

    def payload(self, step: Step) -> Payload:
        """Draw the step's values, and allocate the tensors of its size, unless that is done."""
        key, platform = (step.payload, step.extra_rows, step.values), self._rank.platform
        if key not in self._payloads:
            sample = self._sample(step)
            stream = f"{self._stream}/{step.payload}"
            everyone = self._rank.inputs(self._case, sample, stream, platform.accelerator)
            own = own_values(platform, everyone, self.group_rank, self._departures)
            if step.extra_rows not in self.by_size:
                self._allocate(step.extra_rows, Payload(sample, everyone, own))
            self._payloads[key] = Payload(sample, everyone, own | self._blanks[step.extra_rows])
        return self._payloads[key]

    def _allocate(self, size: int, payload: Payload) -> None:
        platform, sample, outs, blanks = self._rank.platform, payload.sample, {}, {}
        if self._out_dirt is not None:
            slow = sample.spliced and not sample.tiled
            with self._rank.phase(Phase.JUDGING) if slow else nullcontext():
                outs = destinations(self._case, payload, self.group_rank, self._departures)
            device = platform.device if platform.exposes_memory else torch.device("cpu")
            blanks = {name: out.dirty(self._out_dirt, device) for name, out in outs.items()}
        self._blanks[size] = blanks
        self.by_size[size] = allocate(platform, self._case, sample, payload.own, outs)
        for name, blank in blanks.items():  # A size may be called only within a burst.
            self.by_size[size][name].write_amid_poison(blank, POISONS[-1])

    def release(self) -> None:
        self._payloads.clear()
        self.by_size.clear()

    def _sample(self, step: Step) -> Sample:
        sample = self._case.sample
        if step.values:
            sample = replace(sample, values=step.values)
        return self._grown(sample, step.extra_rows) if step.extra_rows else sample

    def _grown(self, sample: Sample, rows: int) -> Sample:
        return self._op.fit(sample.resized(0, sample.shape[0] + rows), self._case.group_size)

    def growing_axes(self) -> list[list[int]]:
        sample = self._case.sample
        small, large = (shapes_on_rank(self._case, s) for s in (sample, self._grown(sample, 1024)))
        for name in next(iter(self._blanks.values())):
            small[name] = self._blanks[min(self._blanks)][name].shape
            large[name] = self._blanks[max(self._blanks)][name].shape
        return [[n for n, size in enumerate(small[k]) if size != large[k][n]] for k in small]

    def tensors(self, size: int) -> list[torch.Tensor]:
        return [placed.tensor for placed in self.by_size[size].values()]

    def buffers(self, size: int) -> list[torch.Tensor]:
        """The arguments that the op writes its results into."""
        return [self.by_size[size][name].tensor for name in self._op.buffers]

    def write(self, size: int, payload: Payload) -> None:
        for name, placed in self.by_size[size].items():
            placed.write(payload.own[name])

    def write_amid_poison(self, size: int, payload: Payload, poison: float) -> None:
        for name, placed in self.by_size[size].items():
            placed.write_amid_poison(payload.own[name], poison)
        self._unchecked = size, payload

    def overwrite_inputs(self, size: int) -> None:
        for name, placed in self.by_size[size].items():
            if not self._is_written(size, name):
                placed.overwrite()

    def _is_written(self, size: int, name: str) -> bool:
        return name in self._op.buffers or name in self._blanks[size]

    def damage_around_outs(self) -> Iterator[Violation]:
        """For the calls of a burst, between which there is no time to look."""
        for size, blanks in self._blanks.items():
            for name, blank in blanks.items():
                if self.by_size[size][name].damage(blank, in_place=True) == "surroundings":
                    yield _wrote_around(name)

    def _may_change(self, size: int, name: str) -> bool:
        if self._is_written(size, name):
            return True
        return bool(self._departures.in_place) and self._op.signature[name].may_be_overwritten

    def damage(self, allocations: GuardedAllocations | None = None) -> list[Violation]:
        """What a call did since `write_amid_poison`, to the arguments and behind its own tensors.

        It is told only once. Where there is none, the device is waited for only once.
        """
        if self._unchecked is None:
            return []
        (size, payload), self._unchecked = self._unchecked, None
        signs = allocations.signs_of_overrun() if allocations else []
        for name, placed in self.by_size[size].items():
            signs += placed.signs_of_damage(payload.own[name], self._may_change(size, name))
        return list(self._described(size, payload, allocations)) if any_raised(signs) else []

    def _described(
        self, size: int, payload: Payload, allocations: GuardedAllocations | None
    ) -> Iterator[Violation]:
        if allocations and (overrun := allocations.overrun()):
            yield Violation(Kind.OUT_OF_BOUNDS, f"the call {overrun}")
        for name, placed in self.by_size[size].items():
            values, in_place = payload.own[name], self._may_change(size, name)
            damage = placed.damage(values, in_place)
            if damage == "surroundings":
                yield _wrote_around(name)
            if damage == "input" or (damage and not in_place and placed.changed(values)):
                message = f"the call changed its argument {name}"
                written = self._is_written(size, name)
                writable = not written and self._op.signature[name].may_be_overwritten
                if writable and placed.damage(values, in_place=True) != "input":
                    message += f"; {advice([{'in_place': True}])}"
                    if not self._op.built_in:
                        message += ", or make it an Output or a State among the op's tensors"
                yield Violation(Kind.INPUT_MODIFIED, message)


def _wrote_around(name: str) -> Violation:
    return Violation(Kind.OUT_OF_BOUNDS, f"the call wrote to the memory around its argument {name}")
