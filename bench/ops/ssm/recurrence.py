"""The scans' recurrence in fp64, a chunk of tokens at a time.

Nothing in the loops over chunks waits for the device: on a shared GPU, each wait costs a turn.
"""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass

from bench.lazy import torch
from bench.ops.ssm.batches import Batch

CHUNK = 32


@dataclass(frozen=True)
class _Chunk:
    """The same positions of each sequence that is long enough to have the first of them."""

    sequences: torch.Tensor
    rows: torch.Tensor
    """Past a sequence's end, its first token stands in, and its decays are zero."""
    output_rows: torch.Tensor
    """Past a sequence's end, a spare row behind the others."""
    between: torch.Tensor
    """The decay from each token to each later one."""
    since_start: torch.Tensor
    until_end: torch.Tensor

    @classmethod
    def of(
        cls, batch: Batch, log_decays: torch.Tensor, sequences: torch.Tensor, positions: range
    ) -> _Chunk:
        steps = torch.arange(positions.start, positions.stop)
        is_real = steps < batch.lengths[sequences, None]
        rows, mask = batch.starts[sequences, None] + steps * is_real, is_real[:, None, None, :]
        logs = log_decays[rows].mT[..., None].masked_fill(~mask.mT, 0)
        # Summed for each pair of tokens: a difference of two sums would lose a small decay.
        gaps = logs.expand(-1, -1, -1, len(steps)).tril(-1).cumsum(-2)
        between = _exp(gaps).tril_().mul_(mask)
        output_rows, since_start = rows.masked_fill(~is_real, -1), _exp(logs.cumsum(-2))
        return cls(sequences, rows, output_rows, between, since_start, between[..., -1, :, None])

    def of_tokens(self, tensor: torch.Tensor) -> torch.Tensor:
        """With the axes sequences, heads, tokens and lanes."""
        return tensor[self.rows].transpose(1, 2)


def _exp(values: torch.Tensor) -> torch.Tensor:
    """The floor is far below float32's range, and keeps products off the path for subnormals."""
    return values.clamp_min_(-250).exp_()


class Recurrence:
    """For each token, state = decay * state + outer(value, key), and output = state @ query."""

    def __init__(
        self, batch: Batch, log_decays: torch.Tensor, of_lanes: torch.Tensor | None = None
    ) -> None:
        """`of_lanes` are further log decays, one for each lane of the keys."""
        positions, size = range(batch.longest), CHUNK if of_lanes is None else 1
        self._lane_decays = None if of_lanes is None else _exp(of_lanes.clone())
        lengths, shortest_first = sorted(batch.lengths.tolist()), batch.lengths.argsort()
        self._chunks = []
        for first in positions[::size]:
            sequences = shortest_first[bisect_right(lengths, first) :].sort().values
            chunk = _Chunk.of(batch, log_decays, sequences, positions[first : first + size])
            self._chunks.append(chunk)

    def run(
        self,
        values: torch.Tensor,
        keys: torch.Tensor,
        queries: torch.Tensor,
        initial: torch.Tensor | None = None,
        betas: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The outputs and the last states. `betas` make a value `beta * (value - state @ key)`."""
        outputs, states = values.new_empty(len(values) + 1, *values.shape[1:]), initial
        for number, chunk in enumerate(self._chunks):
            value, key, query = map(chunk.of_tokens, (values, keys, queries))
            before = states[chunk.sequences] if states is not None and number else states
            if before is not None and self._lane_decays is not None:
                before = before * chunk.of_tokens(self._lane_decays)
            if betas is not None:
                assert before is not None
                value = _changes(chunk, value, key, before, chunk.of_tokens(betas))
            read = (chunk.between * (query @ key.mT)) @ value
            after = (value * chunk.until_end).mT @ key
            if before is not None:
                read.addcmul_(chunk.since_start, query @ before.mT)
                after.addcmul_(before, chunk.since_start[..., -1:, :])
            outputs[chunk.output_rows] = read.transpose(1, 2)
            if states is not None and number:
                states[chunk.sequences] = after
            else:
                states = after
        assert states is not None
        return outputs[:-1], states


def _changes(
    chunk: _Chunk, value: torch.Tensor, key: torch.Tensor, before: torch.Tensor, beta: torch.Tensor
) -> torch.Tensor:
    """Each depends on those before it, which makes a triangular system."""
    wanted = beta * (value - chunk.since_start * (key @ before.mT))
    if key.shape[-2] == 1:
        return wanted
    overlaps = (beta * chunk.between * (key @ key.mT)).tril_(-1)
    solved: torch.Tensor = torch.linalg.solve_triangular(
        overlaps, wanted, upper=False, unitriangular=True
    )
    return solved
