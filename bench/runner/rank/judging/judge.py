"""Holds a trial's recorded results to the op's oracle."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from bench.inputs.oracle import Payload
from bench.inputs.payloads import CPU_ONLY_ERRORS
from bench.model.cases import Case
from bench.model.departures import Departures
from bench.model.excerpts import excerpt
from bench.model.pictures import Picture
from bench.model.results import Kind, Violation
from bench.numerics.bitwise import identical
from bench.numerics.encodings import Packed
from bench.ops import op_of
from bench.runner.outcomes import Outcome, worst_of_each
from bench.runner.rank.judging import drawing, wording
from bench.runner.rank.judging.confirmation import disagreement
from bench.runner.rank.judging.diagnosis import position
from bench.runner.rank.judging.findings import (
    Finding,
    Outputs,
    examine,
    stray_writes,
    wrong_in_pool,
)
from bench.runner.rank.judging.records import Record, on_host
from bench.runner.rank.judging.reference import Form, Reference
from bench.runner.rank.judging.tiles import digest, pieces_of

_EARLIER_CALLS = ("the previous call's result", "the result of two calls ago")


class JudgedOutput(NamedTuple):
    """One output whose values have been judged."""

    values: torch.Tensor
    elements: float
    """How many of them were held to a finite bound."""
    digest: int


class Judge:
    def __init__(
        self,
        case: Case,
        rank: int,
        departures: Departures,
        device: torch.device,
        accelerator: torch.device | None = None,
        brief: bool = False,
    ) -> None:
        """A large oracle runs on the `accelerator`. A `brief` judge does not word what it finds."""
        self._case, self._op, self._rank = case, op_of(case), rank
        self._names = list(self._op.results)
        self._departures, self._device, self._brief = departures, device, brief
        self._accelerator = accelerator
        self._references: dict[Payload, Reference] = {}
        self._judged: dict[tuple[Payload, int], JudgedOutput] = {}
        self._described = set(self._names if brief else ())
        self._digests: list[int] = []
        self._ranks_must_agree = self._op.same_on_all_ranks and case.group_size > 1
        self.outcome = Outcome("passed")
        """The figures and observations so far."""

    def foresee(self, payload: Payload) -> None:
        self._reference(payload).forms()

    def judge(self, records: Sequence[Record]) -> Outcome:
        if self._accelerator:
            records = on_host(records, self._accelerator)
        self.outcome.violations = worst_of_each(self.violations(records))
        if self._ranks_must_agree:
            self.outcome.digest = hash(tuple(self._digests))
        return self.outcome

    def violations(self, records: Sequence[Record]) -> Iterator[Violation]:
        for number, record in enumerate(records):
            call = f"call {number + 1} of {len(records)}: " if len(records) > 1 else ""
            try:
                found = self._check_call(record, records[max(number - 2, 0) : number][::-1])
            except (IndexError, RuntimeError, ValueError) as error:
                # An oracle that reads an actual output may trip over a wrong one.
                if not record.payload.actual or isinstance(error, torch.OutOfMemoryError):
                    raise
                name = self._op.seen_by_oracle[0]
                message = f"no reference follows from {name} as it was returned ({error})"
                found = [Violation(Kind.WRONG_VALUE, message, name, 1.0, wrong_share=1.0)]
            yield from (replace(each, message=call + each.message) for each in found)

    def _reference(self, payload: Payload) -> Reference:
        if payload not in self._references:
            # An oracle that indexes with a provider's wrong index would take the device down.
            accelerator, indices = self._accelerator, (torch.int32, torch.int64)
            if accelerator and any(each.dtype in indices for each in payload.actual.values()):
                accelerator = None
            subject = (self._case, payload, self._rank, self._departures)
            self._references[payload] = Reference(*subject, accelerator)
        return self._references[payload]

    def _examine(self, record: Record) -> tuple[Reference, Outputs, dict[int, Finding]]:
        """The values of the outputs that have no twin. An oracle need not work on a device."""
        reference, outputs = self._reference(record.payload), {}
        try:
            for index, form in enumerate(reference.forms()):
                values = _comparable_values(record.first_seen[index], form)
                if values is not None and not self._has_twin(record, index):
                    outputs[index] = pieces_of(values, form.tile, form.choices)
            findings = examine(reference, reference.slices, reference.device, outputs, self._brief)
        except CPU_ONLY_ERRORS as error:
            if reference.device is None or isinstance(error, torch.OutOfMemoryError):
                raise
            cause = excerpt(str(error).partition("\n")[0], 120)
            self.outcome.observed["oracle"] = f"on the CPU, since on the device: {cause}"
            self._accelerator = None
            del self._references[record.payload]
            return self._examine(record)
        return reference, outputs, findings

    def _check_call(self, record: Record, earlier: Sequence[Record]) -> list[Violation]:
        reference, outputs, findings = self._examine(record)
        if reference.device and outputs and not self._brief:
            self.outcome.observed["oracle"] = "on the device, with a sample confirmed on the CPU"
            if words := disagreement(reference, outputs, findings):
                message = f"fp64 on {reference.device} cannot be trusted: {words}"
                return [Violation(Kind.ORACLE, message)]
        found: list[Violation] = []
        for index, form in enumerate(reference.forms()):
            name, got = self._names[index], record.first_seen[index]
            self.outcome.elements += math.prod(form.shape)
            found += self._check_form(record, index, form)
            judged = self._judged.get((record.payload, index))
            if finding := findings.get(index):
                found += self._wrong_values(reference, record, index, finding, earlier)
                share = finding.judged / finding.elements if finding.elements else 1.0
                bits = digest(outputs[index]) if self._ranks_must_agree else 0
                judged = JudgedOutput(got, share * math.prod(form.shape), bits)
                self._judged.setdefault((record.payload, index), judged)
            elif judged is None or _comparable_values(got, form) is None:
                continue
            self._count(name, judged)
            if index < len(record.kept) and not identical(record.kept[index].to(got.device), got):
                found.append(
                    Violation(Kind.RESULT_OVERWRITTEN, f"{name} changed after the call", name)
                )
        return found

    def _check_form(self, record: Record, index: int, form: Form) -> Iterator[Violation]:
        name, got, device = self._names[index], record.first_seen[index], record.devices[index]
        shape = form.encoding.stored_shape(form.shape)
        if device.type != self._device.type:
            kind = Kind.CPU_FALLBACK if device.type == "cpu" else Kind.WRONG_DEVICE
            yield Violation(kind, f"{name} is on {device}, not on {self._device}", name)
        if got.shape != shape:
            message = f"{name} has shape {tuple(got.shape)}, expected {shape}"
            yield Violation(Kind.WRONG_SHAPE, message, name)
        if got.dtype != form.encoding.dtype:
            message = f"{name} is {got.dtype}, expected {form.encoding.dtype}"
            yield Violation(Kind.WRONG_DTYPE, message, name)
        if form.strides and got.numel() and got.shape == shape:
            strides = zip(shape, record.strides[index], form.strides, strict=True)
            if any(size > 1 and found != wanted for size, found, wanted in strides):
                message = f"{name} has strides {record.strides[index]}, declared {form.strides}"
                yield Violation(Kind.WRONG_STRIDES, message, name)

    def _has_twin(self, record: Record, index: int) -> bool:
        """Whether an earlier call with the same inputs gave the same bits for this output."""
        twin = self._judged.get((record.payload, index))
        if twin is None:
            return False
        if identical(twin.values, record.first_seen[index]):
            self.outcome.observed.setdefault("repeatable", "yes")
            return True
        self.outcome.observed["repeatable"] = "no"
        return False

    def _count(self, name: str, output: JudgedOutput) -> None:
        bounded = self.outcome.bounded
        self.outcome.judged += output.elements
        if output.values.numel():
            bounded[name] = bounded.get(name) or output.elements > 0
        self._digests.append(output.digest)

    def _wrong_values(
        self,
        reference: Reference,
        record: Record,
        index: int,
        finding: Finding,
        earlier: Sequence[Record],
    ) -> Iterator[Violation]:
        name, outcome = self._names[index], self.outcome
        if finding.error_share is not None:
            outcome.error_share = max(outcome.error_share or 0.0, round(finding.error_share, 4))
        for what, how in finding.observed.items():
            outcome.observed[f"{name} {what}"] = how
        form, strays, count = reference.forms()[index], None, 0
        if finding.written:
            stored = (record.first_seen[index], record.payload.own[name])
            after, drawn = map(form.encoding.values, stored)
            strays = stray_writes(name, after, drawn, finding)
            count = int(strays.count_nonzero())
        if not (finding.first or count):
            return
        is_news = name not in self._described
        self._described.add(name)
        picture = _picture(reference, index, finding, strays) if is_news else None
        if finding.first:
            results = (each.first_seen[index] for each in earlier)
            before = dict(zip(_EARLIER_CALLS, results, strict=False))
            message = wording.message(reference, index, finding, before) if is_news else name
            share = finding.wrong / math.prod(form.shape)
            yield Violation(
                Kind.WRONG_VALUE, message, name, finding.error, finding.nonfinite, share, picture
            )
        if strays is not None and count:
            at = position(int(strays.view(torch.uint8).argmax()), strays.shape)
            message = (
                f"{name}: {count} elements changed that the call must not write; "
                f"the first is at index {list(at)}"
            )
            share = count / strays.numel()
            yield Violation(Kind.WRONG_VALUE, message, name, 1.0, False, share, picture)


def _picture(
    reference: Reference, index: int, finding: Finding, strays: torch.Tensor | None
) -> Picture | None:
    name, shape = list(reference.op.results)[index], reference.forms()[index].shape
    patches = [patch for _, patch in finding.patches]
    if strays is not None:
        patches = [wrong_in_pool(name, strays, finding)]
    names = drawing.axis_names(reference.op, reference.payload.sample, name, shape)
    return drawing.picture(shape, names, patches)


def _comparable_values(got: torch.Tensor, form: Form) -> torch.Tensor | None:
    """An axis of length 1 too many or too few hides no value."""
    shape = form.encoding.stored_shape(form.shape)
    undecodable = isinstance(form.encoding, Packed) and got.dtype != form.encoding.dtype
    if got.is_meta or got.is_complex() or undecodable:
        return None
    if got.shape != shape:
        if [n for n in got.shape if n != 1] != [n for n in shape if n != 1]:
            return None
        got = got.reshape(shape)
    return form.encoding.values(got)
