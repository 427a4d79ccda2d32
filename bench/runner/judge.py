"""Holds a trial's recorded results to the op's oracle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from bench.model.cases import Case, Shape
from bench.model.departures import Departures
from bench.model.results import Kind, Violation
from bench.ops import OPS, Expected
from bench.probes.layouts import same_bits
from bench.runner.comparison import Mismatch, compare
from bench.runner.diagnosis import describe, looks_unwritten
from bench.runner.oracle import Payload, expect, judged_share
from bench.runner.tiles import Piece, digest, pieces_of
from bench.runner.verdicts import Verdict, worst_of_each


@dataclass
class Record:
    """What one call returned."""

    payload: Payload
    first_seen: list[torch.Tensor]
    """Copies made as soon as the call returned."""
    kept: list[torch.Tensor] | None
    """The results themselves, where they must stay valid."""
    strides: list[Shape]
    devices: list[torch.device]


@dataclass(frozen=True)
class Finding:
    """What the values of one output came to."""

    values: torch.Tensor
    judged: float
    digest: int


class Judge:
    def __init__(
        self,
        case: Case,
        rank: int,
        departures: Departures,
        device: torch.device,
        brief: bool = False,
    ) -> None:
        """A `brief` judge does not word what it finds."""
        self._case, self._op, self._rank = case, OPS[case.op], rank
        self._departures, self._device = departures, device
        self._expectations: dict[tuple[Payload, bool], list[Expected]] = {}
        self._findings: dict[tuple[Payload, int], Finding] = {}
        self._described = set(self._op.outputs if brief else ())
        self._digests: list[int] = []
        self.verdict = Verdict("passed")
        """The figures and observations so far."""

    def judge(self, records: Sequence[Record]) -> Verdict:
        self.verdict.violations = worst_of_each(self.violations(records))
        if self._op.same_on_all_ranks:
            self.verdict.digest = hash(tuple(self._digests))
        return self.verdict

    def violations(self, records: Sequence[Record]) -> Iterator[Violation]:
        for number, record in enumerate(records):
            call = f"call {number + 1} of {len(records)}: " if len(records) > 1 else ""
            earlier = records[max(number - 2, 0) : number][::-1]
            for index in range(len(self._op.outputs)):
                for violation in self._check_output(record, index, earlier):
                    yield replace(violation, message=call + violation.message)

    def _expect(self, payload: Payload, may_flush: bool = False) -> list[Expected]:
        if (payload, may_flush) not in self._expectations:
            self._expectations[payload, may_flush] = expect(
                self._case, payload, self._rank, self._departures, may_flush
            )
        return self._expectations[payload, may_flush]

    def _check_output(
        self, record: Record, index: int, earlier: Sequence[Record]
    ) -> Iterator[Violation]:
        name, got, sample = self._op.outputs[index], record.first_seen[index], record.payload.sample
        expected, device = self._expect(record.payload)[index], record.devices[index]
        shape = list(expected.value.shape)
        if sample.tiled:
            shape[-2] = sample.shape[self._op.row_axis]
        self.verdict.elements += torch.Size(shape).numel()

        if device.type != self._device.type:
            kind = Kind.CPU_FALLBACK if device.type == "cpu" else Kind.WRONG_DEVICE
            yield Violation(kind, f"{name} is on {device}, not on {self._device}", name)
        if list(got.shape) != shape:
            message = f"{name} has shape {tuple(got.shape)}, expected {tuple(shape)}"
            yield Violation(Kind.WRONG_SHAPE, message, name)
        if got.dtype != getattr(torch, expected.dtype):
            message = f"{name} is {got.dtype}, expected torch.{expected.dtype}"
            yield Violation(Kind.WRONG_DTYPE, message, name)
        if list(got.shape) != shape or got.is_meta or got.is_complex():
            return
        if expected.strides and got.numel() and not sample.tiled:
            strides = zip(shape, record.strides[index], expected.strides, strict=True)
            if any(size > 1 and found != wanted for size, found, wanted in strides):
                message = f"{name} has strides {record.strides[index]}, declared {expected.strides}"
                yield Violation(Kind.WRONG_STRIDES, message, name)

        finding = self._twin(record, index)
        if finding is None:
            pieces = pieces_of(got, expected)
            if got.numel():
                yield from self._check_values(record, index, pieces, earlier)
            bits = digest(pieces) if self._op.same_on_all_ranks else 0
            finding = Finding(got, judged_share(expected) * got.numel(), bits)
            self._findings.setdefault((record.payload, index), finding)
        self.verdict.judged += finding.judged
        self._digests.append(finding.digest)
        if record.kept and not _identical(record.kept[index].to(got.device), got):
            yield Violation(Kind.RESULT_OVERWRITTEN, f"{name} changed after the call", name)

    def _twin(self, record: Record, index: int) -> Finding | None:
        """The finding of an earlier call with the same inputs, if it gave the same bits."""
        twin = self._findings.get((record.payload, index))
        if twin is None:
            return None
        if _identical(twin.values, record.first_seen[index]):
            self.verdict.observed.setdefault("repeatable", "yes")
            return twin
        self.verdict.observed["repeatable"] = "no"
        return None

    def _check_values(
        self, record: Record, index: int, pieces: Sequence[Piece], earlier: Sequence[Record]
    ) -> Iterator[Violation]:
        name, total = self._op.outputs[index], record.first_seen[index].numel()
        message, wrong = name, 0.0
        for piece in pieces:
            if mismatch := self._compare(record.payload, index, piece):
                if name not in self._described:
                    self._described.add(name)
                    message = self._describe(record, index, piece, mismatch, earlier)
                wrong += int(mismatch.wrong.count_nonzero()) * piece.repeats
                yield Violation(
                    Kind.WRONG_VALUE,
                    message,
                    name,
                    mismatch.error,
                    mismatch.nonfinite,
                    wrong / total,
                )

    def _compare(self, payload: Payload, index: int, piece: Piece) -> Mismatch | None:
        """Strictly at first, so that flushing is recorded only where it was seen."""
        name, got = self._op.outputs[index], piece.values.cpu().double()
        share, mismatch, observed = compare(got, piece.share_of(self._expect(payload)[index]))
        if strict := mismatch:
            lenient = piece.share_of(self._expect(payload, may_flush=True)[index])
            share, mismatch, observed = compare(got, lenient)
            if mismatch is None or not torch.equal(mismatch.wrong, strict.wrong):
                observed["subnormals"] = "flushed to zero"
        if share is not None:
            self.verdict.error_share = max(self.verdict.error_share or 0.0, round(share, 4))
        self.verdict.observed |= {f"{name} {what}": how for what, how in observed.items()}
        return mismatch

    def _describe(
        self,
        record: Record,
        index: int,
        piece: Piece,
        mismatch: Mismatch,
        earlier: Sequence[Record],
    ) -> str:
        name, unwritten = self._op.outputs[index], looks_unwritten(piece.values, mismatch)
        if piece.first_row is None:
            return describe(name, mismatch, self._lookalikes(record, index, earlier), unwritten)
        last, rows = (
            piece.first_row + piece.values.shape[-2] - 1,
            record.first_seen[index].shape[-2],
        )
        part = f"in rows {piece.first_row} to {last} of {rows}"
        return describe(name, replace(mismatch, first_row=piece.first_row), {}, unwritten, part)

    def _lookalikes(
        self, record: Record, index: int, earlier: Sequence[Record]
    ) -> dict[str, torch.Tensor]:
        payload, dtype = record.payload, record.first_seen[index].dtype
        labels = ("the previous call's result", "the result of two calls ago")
        found = {
            label: before.first_seen[index] for label, before in zip(labels, earlier, strict=False)
        }
        found["this rank's own input"] = payload.own[self._op.tensors[0]]
        if not self._op.same_on_all_ranks:
            for other in set(range(min(self._case.group_size, 8))) - {self._rank}:
                value = expect(self._case, payload, other, self._departures)[index].value
                found[f"what group rank {other} should get"] = value.to(dtype)
        return {label: t.cpu().double() for label, t in found.items() if not t.is_meta}


def _identical(first: torch.Tensor, second: torch.Tensor) -> bool:
    return (first.dtype, first.device) == (second.dtype, second.device) and same_bits(first, second)
