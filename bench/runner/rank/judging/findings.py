"""Compares outputs with a reference, one slice at a time, and adds up what is found."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from bench.inputs.oracle import entries_of, moved_key
from bench.inputs.slices import Slice, narrowed
from bench.numerics.bitwise import as_integers
from bench.numerics.encodings import in_fp64
from bench.ops import Expected
from bench.ops.checks import Key, Scattered
from bench.runner.outcomes import largest
from bench.runner.rank.judging.diagnosis import Mismatch
from bench.runner.rank.judging.drawing import Patch
from bench.runner.rank.judging.reference import Reference
from bench.runner.rank.judging.tiles import Piece

Outputs = Mapping[int, Sequence[Piece]]
"""The pieces of each output that needs a look, by its number."""


class Sighting(NamedTuple):
    mismatch: Mismatch
    part: Slice
    piece: Piece
    """Of that part."""


@dataclass
class Finding:
    """How the values of one output stand."""

    elements: float = 0
    judged: float = 0
    """How many of them were held to a finite bound."""
    wrong: float = 0
    error: float | None = None
    nonfinite: bool = False
    error_share: float | None = None
    observed: dict[str, str] = field(default_factory=dict)
    first: Sighting | None = None
    patches: list[tuple[Slice, Patch]] = field(default_factory=list)
    """The wrong elements of each slice that has any."""
    written: list[tuple[Slice, Key]] = field(default_factory=list)
    """The entries of a pool that the call writes."""

    def add(self, sighting: Sighting) -> None:
        mismatch = sighting.mismatch
        self.first = self.first or sighting
        self.wrong += int(mismatch.wrong.count_nonzero()) * sighting.piece.repeats
        self.error = largest(self.error, mismatch.error)
        self.nonfinite |= mismatch.nonfinite
        patch = Patch(mismatch.wrong, mismatch.origin, sighting.piece.repeated)
        self.patches.append((sighting.part, patch))


def examine(
    reference: Reference,
    parts: Sequence[Slice],
    device: torch.device | None,
    outputs: Outputs,
    until_wrong: bool = False,
) -> dict[int, Finding]:
    findings = {index: Finding() for index in outputs}
    for part in parts if outputs else ():
        examiner = _Examiner(reference, part, device)
        with device or nullcontext():
            for index, pieces in outputs.items():
                for piece in pieces:
                    examiner.compare(index, piece, findings[index])
        if until_wrong and any(finding.first for finding in findings.values()):
            break
    return findings


class _Examiner:
    """Of one slice."""

    def __init__(self, reference: Reference, part: Slice, device: torch.device | None) -> None:
        self._reference, self._part, self._device = reference, part, device
        self._names = list(reference.op.results)
        self._checks = {False: reference.checks(part, device)}

    def compare(self, index: int, whole: Piece, finding: Finding) -> None:
        """Strictly at first, so that flushing is recorded only where it was seen."""
        check, piece = (
            self._checks[False][index],
            whole.cut(self._part.output_cuts(self._names[index])),
        )
        if isinstance(check, Scattered):
            finding.written.append((self._part, check.key))
            piece = Piece(entries_of(piece.values, check.key), {})
        if not piece.values.numel():
            return
        got, check = in_fp64(piece.values.to(check.value.device)), self._check(index, piece, False)
        elements = got.numel() * piece.repeats
        finding.elements += elements
        finding.judged += elements * check.judged_share()
        found = strict = check.compare(got)
        if strict.wrong is not None:
            check = self._check(index, piece, may_flush=True)
            found = check.compare(got)
            if found.wrong is None or not torch.equal(found.wrong, strict.wrong):
                finding.observed["subnormals"] = "flushed to zero"
        if found.share is not None:
            finding.error_share = max(finding.error_share or 0.0, found.share)
        finding.observed |= found.observed
        if found.wrong is not None and found.excess is not None:
            mismatch = Mismatch(got, check, found.wrong, found.excess, piece.origin, found.jointly)
            finding.add(Sighting(mismatch, self._part, piece))

    def _check(self, index: int, piece: Piece, may_flush: bool) -> Expected:
        if may_flush not in self._checks:
            self._checks[may_flush] = self._reference.checks(self._part, self._device, may_flush)
        check = self._checks[may_flush][index]
        return piece.share_of(check.inside if isinstance(check, Scattered) else check)


def stray_writes(
    name: str, after: torch.Tensor, before: torch.Tensor, finding: Finding
) -> torch.Tensor:
    """A mask of the elements of a pool that changed, though the call must not write them."""
    before = before.to(after.device)
    changed = as_integers(after) != as_integers(before)
    for part, key in finding.written:
        narrowed(changed, part.output_cuts(name))[moved_key(key, after.device)] = False
    if changed.any() and after.is_floating_point():  # One NaN is as good as another.
        changed &= ~(after.isnan() & before.isnan())
    return changed


def wrong_in_pool(name: str, strays: torch.Tensor, finding: Finding) -> Patch:
    """The stray writes and the wrong entries, each at its place in the pool."""
    wrong = strays.clone() if finding.patches else strays
    for part, patch in finding.patches:
        key = next(key for its_part, key in finding.written if its_part is part)
        entries = narrowed(wrong, part.output_cuts(name))
        entries[moved_key(key, wrong.device)] = patch.wrong.to(wrong.device)
    return Patch(wrong, {}, {})
