"""Block tables for a paged cache: ragged, shuffled, and with vacant slots all around."""

from __future__ import annotations

from dataclasses import dataclass

from bench.lazy import torch
from bench.numerics.bits import Bits


@dataclass(frozen=True)
class Pool:
    """Full blocks, which sequences share as they would a prefix, and a few part-filled ones."""

    sequences: int
    longest: int
    block: int
    private: bool = False
    """Each sequence is the longest and has its own full blocks, so a timed call reads them all."""

    @property
    def table_width(self) -> int:
        return self.longest // self.block + 1

    @property
    def _tails(self) -> list[int]:
        """How full the other blocks are. The empty one pads the tables."""
        return [0, self.longest % self.block, 1 % self.block, self.block - 1]

    @property
    def blocks(self) -> int:
        return self.table_width * (self.sequences if self.private else 1) + len(self._tails)

    def deal(self, bits: Bits) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The tables, the lengths, and for each slot of each block whether it is vacant."""
        count, width, tails = self.sequences, self.table_width, torch.tensor(self._tails)
        full = self.blocks - len(tails)
        whole = bits.integers((count,), 0, width - 1)
        tail = bits.integers((count,), 0, len(tails) - 1)
        whole[1:2], tail[1:2] = 0, 2
        lengths = whole * self.block + tails[tail]
        longest = (lengths > self.longest) | (lengths == 0) | self.private
        longest[:1] = True
        whole, tail = whole.masked_fill(longest, width - 1), tail.masked_fill(longest, 1)

        tables = _shuffled(bits, count, width)
        if self.private:
            tables += torch.arange(count)[:, None] * width
        tables.masked_fill_(torch.arange(width) > whole[:, None], full)
        tables.scatter_(1, whole[:, None], full + tail[:, None])
        # Block 0 stays full, since a broadcast cache repeats it.
        places = torch.nn.functional.pad(_shuffled(bits, self.blocks - 1) + 1, (1, 0))
        filled = torch.full((self.blocks,), self.block)
        filled[places[full:]] = tails
        vacant = torch.arange(self.block) >= filled[:, None]
        return places[tables], whole * self.block + tails[tail], vacant


def _shuffled(bits: Bits, *shape: int) -> torch.Tensor:
    return bits.integers(shape, 0, 1 << 30).argsort(dim=-1, stable=True)
