"""Holds a trial's recorded results to the op's oracle."""

import ctypes
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from bench.model.cases import Case, Sample, Shape
from bench.model.departures import Departures
from bench.model.errors import ContractError
from bench.model.results import Kind
from bench.ops import OPS, Expected, Problem
from bench.ops.formats import FORMATS
from bench.probes.layouts import as_integers, same_bits
from bench.probes.payloads import as_given
from bench.probes.values import WHOLE_NUMBER_PATTERNS
from bench.runner.comparison import Mismatch, compare
from bench.runner.diagnosis import describe
from bench.runner.verdicts import Verdict

ELEMENTS_AT_ONCE = 1 << 22


@dataclass(eq=False)
class Payload:
    sample: Sample
    everyone: dict[str, torch.Tensor]
    """Stacked by group rank, on the CPU."""
    own: dict[str, torch.Tensor]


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


class Judge:
    def __init__(self, case: Case, rank: int, departures: Departures, device: torch.device) -> None:
        self._case, self._op, self._rank = case, OPS[case.op], rank
        self._departures, self._device = departures, device
        self._verdict = Verdict("passed")
        self._accepted: dict[Payload, tuple[Record, Sequence[Expected]]] = {}

    def verdict(self, records: Sequence[Record], violations: list[ContractError]) -> Verdict:
        verdict = self._verdict
        for number, record in enumerate(records):
            try:
                self._judge(record, records[max(number - 2, 0) : number][::-1])
            except ContractError as violation:
                call = f"call {number + 1} of {len(records)}: " if len(records) > 1 else ""
                violations = [*violations, ContractError(violation.kind, f"{call}{violation}")]
                break
        if violations:
            verdict.kind = violations[0].kind
            verdict.status = "error" if verdict.kind == Kind.CPU_FALLBACK else "failed"
            verdict.message = "; ".join(dict.fromkeys(map(str, violations)))
        return verdict

    def expect(self, payload: Payload, rank: int) -> tuple[Expected, ...]:
        return self._op.expect(
            Problem(
                {name: self._widened(stacked) for name, stacked in payload.everyone.items()},
                payload.sample.params,
                rank,
                self._case.group_size,
                FORMATS[self._case.dtype],
                self._departures,
                payload.sample.values in WHOLE_NUMBER_PATTERNS,
                payload.sample.shape,
            )
        )

    def _widened(self, drawn: torch.Tensor) -> torch.Tensor:
        given = as_given(drawn, self._departures)
        return given.double() if given.is_floating_point() else given.long()

    def _judge(self, record: Record, earlier: Sequence[Record]) -> None:
        twin, expectations = self._accepted.get(record.payload, (None, ()))
        expectations = expectations or self.expect(record.payload, self._rank)
        for index, expected in enumerate(expectations):
            self._check_form(record, index, expected)
        repeats = twin is not None and all(map(same_bits, record.first_seen, twin.first_seen))
        if twin is not None and self._verdict.observed.get("repeatable") != "no":
            self._verdict.observed["repeatable"] = "yes" if repeats else "no"
        if not repeats:
            problems = [
                self._check_values(record, n, e, earlier) for n, e in enumerate(expectations)
            ]
            if any(problems):
                raise ContractError(Kind.WRONG_VALUE, "; ".join(filter(None, problems)))
            self._accepted.setdefault(record.payload, (record, expectations))
        if self._op.same_on_all_ranks:
            self._digest(record.first_seen[0], expectations[0])
        for name, kept, seen in zip(
            self._op.outputs, record.kept or (), record.first_seen, strict=False
        ):
            if not same_bits(kept.to(seen.device), seen):
                raise ContractError(
                    Kind.RESULT_OVERWRITTEN, f"{name} was right, then changed after the call"
                )

    def _check_form(self, record: Record, index: int, expected: Expected) -> None:
        name, got, sample = self._op.outputs[index], record.first_seen[index], record.payload.sample
        shape = list(expected.value.shape)
        if sample.tiled:
            shape[-2] = sample.shape[self._op.row_axis]
        if record.devices[index].type != self._device.type:
            kind = Kind.CPU_FALLBACK if record.devices[index].type == "cpu" else Kind.WRONG_DEVICE
            raise ContractError(
                kind, f"{name} is on {record.devices[index]}, not on {self._device}"
            )
        if list(got.shape) != shape:
            raise ContractError(
                Kind.WRONG_SHAPE, f"{name} has shape {tuple(got.shape)}, expected {tuple(shape)}"
            )
        if got.dtype != getattr(torch, expected.dtype):
            raise ContractError(
                Kind.WRONG_DTYPE, f"{name} is {got.dtype}, expected torch.{expected.dtype}"
            )
        if expected.strides and got.numel() and not sample.tiled:
            strides = zip(shape, record.strides[index], expected.strides, strict=True)
            if any(size > 1 and found != wanted for size, found, wanted in strides):
                message = f"{name} has strides {record.strides[index]}, declared {expected.strides}"
                raise ContractError(Kind.WRONG_STRIDES, message)

    def _check_values(
        self, record: Record, index: int, expected: Expected, earlier: Sequence[Record]
    ) -> str | None:
        name, got = self._op.outputs[index], record.first_seen[index]
        if record.payload.sample.tiled and got.numel():
            return self._check_tiles(name, got, expected)
        if mismatch := self._compare(name, got, expected):
            return describe(name, mismatch, self._lookalikes(record, index, earlier))
        return None

    def _compare(self, name: str, got: torch.Tensor, expected: Expected) -> Mismatch | None:
        share, mismatch, observed = compare(got.cpu().double(), expected)
        if share is not None:
            self._verdict.error_share = max(self._verdict.error_share or 0.0, round(share, 4))
        self._verdict.observed |= {f"{name} {what}": how for what, how in observed.items()}
        return mismatch

    def _check_tiles(self, name: str, got: torch.Tensor, expected: Expected) -> str | None:
        """Rows with the bits of the first, judged, tile need no second look."""
        period, rows = expected.value.shape[-2], got.shape[-2]
        tile = as_integers(got[..., :period, :])
        if mismatch := self._compare(name, got[..., :period, :], expected):
            return describe(name, mismatch, {}, f"in rows 0 to {period - 1} of {rows}")
        per_tile = (tile if expected.choices is None else expected.choices).numel()
        stride = period * max(1, ELEMENTS_AT_ONCE // per_tile)
        tiles = torch.cat([tile] * min(stride // period, -(-rows // period)), -2)
        for start in range(0, rows, stride):
            block = got[..., start : start + stride, :]
            count = block.shape[-2]
            if same_bits(block, tiles[..., :count, :]):
                continue
            if mismatch := self._compare(
                name, block, _rows(expected, torch.arange(count) % period)
            ):
                mismatch.first_row = start
                return describe(
                    name, mismatch, {}, f"in rows {start} to {start + count - 1} of {rows}"
                )
        return None

    def _lookalikes(
        self, record: Record, index: int, earlier: Sequence[Record]
    ) -> dict[str, torch.Tensor]:
        payload = record.payload
        labels = ("the previous call's result", "the result of two calls ago")
        found = {
            label: before.first_seen[index] for label, before in zip(labels, earlier, strict=False)
        }
        found["this rank's own input"] = payload.own[self._op.tensors[0]]
        if not self._op.same_on_all_ranks:
            for other in set(range(min(self._case.group_size, 8))) - {self._rank}:
                value = self.expect(payload, other)[index].value
                found[f"what group rank {other} should get"] = value.to(
                    record.first_seen[index].dtype
                )
        return {label: tensor.cpu().double() for label, tensor in found.items()}

    def _digest(self, got: torch.Tensor, expected: Expected) -> None:
        if got.shape != expected.value.shape:
            got = got[..., : expected.value.shape[-2], :]
        judged = got.cpu().contiguous()
        if not expected.bound.sum().isfinite():
            judged = judged.masked_fill(~expected.bound.isfinite(), 0)
        raw = ctypes.string_at(judged.data_ptr(), judged.nbytes) if judged.numel() else b""
        self._verdict.digest = zlib.crc32(raw, self._verdict.digest or 0)


def _rows(expected: Expected, index: torch.Tensor) -> Expected:
    free, choices = expected.any_positive, expected.choices
    return replace(
        expected,
        value=expected.value.index_select(-2, index),
        bound=expected.bound.index_select(-2, index),
        any_positive=None if free is None else free.index_select(-2, index),
        choices=None if choices is None else choices.index_select(-3, index),
    )
