"""A ragged batch of sequences, each with a slot in a pool of states."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from bench.lazy import torch
from bench.model.cases import Sample
from bench.numerics.bits import Bits
from bench.ops.checks import Expected
from bench.ops.contract import Op
from bench.ops.parameters import Flag, Integer, Word
from bench.ops.problem import Problem
from bench.ops.tensors import Dim, Index, Sizes
from bench.served import Step

TOKENS = Dim("tokens", most=1 << 17)
BATCH_PARAMS = {
    "phase": Word(("prefill", "decode"), default="prefill", passed=False),
    "batch": Integer(1, 1024, default=1, passed=False),
    "spare": Integer(1, 1 << 16, default=3, passed=False),
    "padding": Flag(default=False, passed=False, feature=True),
}
DRAFTS = Integer(0, 8, default=0, passed=False, feature=True)
BATCH_TENSORS = {
    "offsets": Index("sequences+1", encoding="int32", distinct=True),
    "slots": Index("sequences", encoding="int32", distinct=True),
    "resumes": Index("sequences", encoding="bool"),
}
PADDING = -1
_EDGE_LENGTHS = (*range(1, 10), *((1 << n) + step for n in range(4, 10) for step in (-1, 0, 1)))
"""Shorter than a filter, and on both sides of the end of a tile or chunk."""


class Stateful(Op):
    """Its tensors include `states` and the `BATCH_TENSORS`. Slot 0 is never a sequence's."""

    def sizes(self, sample: Sample) -> Sizes:
        sizes = super().sizes(sample)
        tokens, drafts = sizes["tokens"], sizes.get("drafts", 0)
        if sizes["phase"] == "prefill":
            sequences = min(sizes["batch"], tokens)
        else:  # Drafts get room for a few sequences that are shorter than the rest.
            sequences = min(tokens, -(-tokens // drafts) + tokens // 16) if drafts else tokens
        pool = sequences * max(drafts, 1) + sizes["spare"]
        return {**sizes, "sequences": sequences, "pool": pool}

    def fit(self, sample: Sample, ranks: int) -> Sample:
        params = dict(sample.params)
        if params.get("drafts"):
            params["phase"] = "decode"
        if params.get("phase") == "decode":
            params.pop("batch", None)
        sample = self.normalised(replace(sample, params=params))
        return super().fit(sample, ranks)

    def arrange(
        self, sample: Sample, drawn: dict[str, torch.Tensor], bits: Bits
    ) -> dict[str, torch.Tensor]:
        sizes = self.sizes(sample)
        count, drafts = sizes["sequences"], sizes.get("drafts", 0)
        lengths = _lengths(sizes["tokens"], count, drafts or sizes["tokens"], bits)
        taken = _distinct_slots(count * max(drafts, 1), sizes["pool"], bits).view(count, -1)
        turn = torch.arange(count) + bits.integers((), 0, 5)
        if sizes["padding"] and count > 1:
            taken[(turn % 6 == 0) & (torch.arange(count) > 0) | (turn == turn[-1])] = PADDING
        last_accepted = bits.integers((count, 1), 0, taken.shape[1] - 1)
        slots = taken.gather(1, last_accepted).flatten()
        resumes = (turn % 3 != 1) | (sizes["phase"] == "decode")
        # A slot that is handed out anew still holds anything at all.
        drawn["states"][0, slots[~resumes & (slots != PADDING)]] = math.nan
        offsets = torch.tensor([0, *accumulate(lengths)])
        arranged = {"offsets": offsets, "slots": slots, "resumes": resumes}
        arranged |= {"draft_slots": taken, "accepted": last_accepted.flatten() + 1}
        return {name: values[None] for name, values in arranged.items()}


def batch_params(step: Step) -> dict[str, Any]:
    """The parameters of an engine's step. One that verifies drafts is a decode."""
    spare = {"spare": max(step.slots - step.sequences, 1)}
    if step.phase == "prefill":
        return spare | {"batch": step.sequences}
    drafts = {"drafts": step.tokens // step.sequences} if step.phase == "draft" else {}
    return spare | drafts | {"phase": "decode"}


def _lengths(tokens: int, count: int, longest: int, bits: Bits) -> list[int]:
    """Most are `_EDGE_LENGTHS`, and one takes the rest."""
    lengths, left = [], tokens
    *picks, turn = bits.integers((count + 1,), 0, 1 << 20).tolist()
    for later, pick in zip(range(count - 1, -1, -1), picks, strict=True):
        least = max(left - later * longest if later else left, 1)
        most = min(left - later, longest, 3 * left // (later + 2) + 1)
        fitting = [n for n in _EDGE_LENGTHS if least <= n <= most] or [least]
        lengths.append(fitting[max(pick % len(fitting), (pick >> 10) % len(fitting))])
        left -= lengths[-1]
    return lengths[turn % count :] + lengths[: turn % count]


def _distinct_slots(count: int, pool: int, bits: Bits) -> torch.Tensor:
    """In no order, but for the pool's last, which comes first."""
    order = bits.integers((pool - 1,), 0, 1 << 30)
    order[-1] = -1
    return order.argsort(stable=True)[:count] + 1


@dataclass(frozen=True)
class Batch:
    """The sequences as an oracle works on them, one after the other.

    Padding is left out. With `draft_slots`, each beginning of a draft is a sequence of its own.
    """

    lengths: torch.Tensor
    starts: torch.Tensor
    sequence: torch.Tensor
    """Of each token."""
    position: torch.Tensor
    source: torch.Tensor
    """Each token's row in the arguments."""
    reads: torch.Tensor
    writes: torch.Tensor
    """Each sequence's slots."""
    resumes: torch.Tensor
    is_result: torch.Tensor
    """Whether a token gives the output of its row."""

    @classmethod
    def of(cls, problem: Problem) -> Batch:
        offsets, slots, resumes = (problem.own(name) for name in BATCH_TENSORS)
        real = slots != PADDING
        rows, lengths = offsets[:-1][real], offsets.diff()[real]
        reads, resumes = slots[real], resumes[real]
        writes, drafted = reads, "draft_slots" in problem.inputs
        if drafted:
            sequence, position = _tokens(lengths)
            writes = problem.own("draft_slots")[real][sequence, position]
            rows, reads, resumes = rows[sequence], reads[sequence], resumes[sequence]
            lengths = position + 1
        sequence, position = _tokens(lengths)
        is_result = (position == lengths[sequence] - 1) | (not drafted)
        starts, source = lengths.cumsum(0) - lengths, rows[sequence] + position
        return cls(lengths, starts, sequence, position, source, reads, writes, resumes, is_result)

    @cached_property
    def longest(self) -> int:
        return int(self.lengths.max())

    def initial_states(self, problem: Problem) -> torch.Tensor:
        states = problem.take("states", self.reads)
        return states.masked_fill(~self.resumes.view(-1, *[1] * (states.ndim - 1)), 0)

    def peak(self, sizes: torch.Tensor) -> torch.Tensor:
        """For each sequence and head, the largest of its tokens' sizes. A NaN is infinite."""
        sizes = sizes.nan_to_num(math.inf, math.inf)
        peaks = sizes.new_zeros(len(self.lengths), sizes.shape[1])
        return peaks.scatter_reduce_(0, self.sequence[:, None].expand_as(sizes), sizes, "amax")

    def in_rows(self, check: Expected, rows: int) -> Expected:
        """The check of an output. What the rows of padding hold is open."""
        value = check.value.new_zeros(rows, *check.value.shape[1:])
        bound, at = torch.full_like(value, math.inf), self.source[self.is_result]
        value[at], bound[at] = check.value[self.is_result], check.bound[self.is_result]
        return replace(check, value=value, bound=bound)


def _tokens(lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The sequence of each token, and its position there."""
    sequence = torch.repeat_interleave(lengths)
    return sequence, torch.arange(len(sequence)) - (lengths.cumsum(0) - lengths)[sequence]
