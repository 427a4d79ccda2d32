"""Block tables for a paged cache: ragged, shuffled, and with vacant slots all around."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, replace

from bench.lazy import torch
from bench.numerics.bits import Bits

MOST_ENDINGS = 32


@dataclass(frozen=True)
class Pages:
    tables: torch.Tensor
    lengths: torch.Tensor
    blocks: torch.Tensor
    """The blocks that were dealt. A larger pool has others, which no table names."""
    vacant: torch.Tensor
    """For each slot of those blocks, whether it holds no token."""
    positions: torch.Tensor
    """For each slot of those blocks, where in its sequence that token is."""

    def spread(self, bits: Bits, pool: int) -> Pages:
        """The same, all over a pool of this many blocks. The last holds a newest token."""
        if pool <= len(self.blocks) or not len(self.lengths):
            return self
        step = pool // len(self.blocks)
        blocks = self.blocks * step + bits.integers(self.blocks.shape, 0, step - 1)
        length, longest = self.lengths.max(0)
        newest = self.tables[longest, (length - 1).clamp_min(0) // self.vacant.shape[1]]
        blocks[0] = 0
        blocks[-1] = blocks[newest]
        blocks[newest] = pool - 1
        return replace(self, tables=blocks[self.tables], blocks=blocks)

    def vacate(self, cache: torch.Tensor, filling: float) -> None:
        """Fills the slots that hold no token, as nearly as the cache's dtype can."""
        if cache.itemsize == 1 and not math.isnan(filling):
            filling = min(filling, torch.finfo(cache.dtype).max)
        blocks, slots = self.vacant.nonzero().T
        cache[self.blocks[blocks], slots] = torch.tensor(filling).to(cache.dtype)


@dataclass(frozen=True)
class Pool:
    """Full blocks, which sequences share as they would a prefix, and a few part-filled ones."""

    sequences: int
    longest: int
    block: int
    private: bool = False
    """Each sequence is the longest and has its own full blocks, so a timed call reads them all."""
    _: KW_ONLY
    shortest: int = 1
    padding: bool = False
    """The last sequence and some others have length 0. The longest stays."""
    in_order: bool = False
    """A block is at the same position in every sequence that has it, so `Pages.positions` holds."""
    common_prefix: bool = False
    """All sequences begin with the same blocks, for at least half the length of the longest."""
    longest_first: bool = True
    """Otherwise the first two sequences change places, so the shortest is first."""
    needed: int = 0
    """The blocks before this many last tokens are freed, as under a sliding window. 0 keeps all."""

    @property
    def table_width(self) -> int:
        return self.longest // self.block + 1

    @property
    def _tails(self) -> list[int]:
        """How full the other blocks are. The empty one pads the tables."""
        return [0, self.longest % self.block, self.shortest % self.block, self.block - 1]

    @property
    def _full(self) -> int:
        return self.table_width * (self.sequences if self.private else 1)

    @property
    def _endings(self) -> int:
        """So many sequences end in a block of their own. The others take their lengths in turn."""
        return min(self.sequences, MOST_ENDINGS) if self.in_order else 0

    @property
    def blocks(self) -> int:
        return self._full + len(self._tails) + self._endings

    def deal(self, bits: Bits) -> Pages:
        count, width, tails = self.sequences, self.table_width, torch.tensor(self._tails)
        full, entries = self._full, torch.arange(width)
        whole = bits.integers((count,), 0, width - 1)
        tail = bits.integers((count,), 0, len(tails) - 1)
        whole[1:2], tail[1:2] = (self.shortest - 1) // self.block, 2
        lengths = whole * self.block + tails[tail]
        least = max(self.shortest, self.longest // 2 if self.common_prefix else 0)
        longest = (lengths > self.longest) | (lengths < least) | self.private
        longest[:1] = True
        whole, tail = whole.masked_fill(longest, width - 1), tail.masked_fill(longest, 1)
        filled = torch.cat([torch.full((full,), self.block), tails, tails[tail[: self._endings]]])
        entry = torch.cat(
            [torch.arange(full) % width, torch.full_like(tails, width - 1), whole[: self._endings]]
        )
        last = full + tail
        if self._endings:
            ending = torch.arange(count) % self._endings
            whole, last = whole[ending], full + len(tails) + ending
        if self.padding:
            padded = bits.integers((count,), 0, 3) == 0
            padded[-1:], padded[:1] = True, False
            whole, last = whole.masked_fill(padded, 0), last.masked_fill(padded, full)
        if not self.longest_first:
            whole[:2], last[:2] = whole[:2].flip(0), last[:2].flip(0)
        lengths = whole * self.block + filled[last]

        in_order = self.in_order or self.common_prefix
        tables = entries.repeat(count, 1) if in_order else shuffled(bits, count, width)
        if self.private:
            tables += torch.arange(count)[:, None] * width
        tables.masked_fill_(entries > whole[:, None], full)
        tables.scatter_(1, whole[:, None], last[:, None])
        if self.needed:
            tables.masked_fill_(entries < (lengths[:, None] - self.needed) // self.block, full)
        return _scattered(bits, tables, lengths, filled, entry, self.block)


def private_pages(
    bits: Bits, lengths: torch.Tensor, firsts: torch.Tensor, block: int, blocks: int, width: int
) -> Pages:
    """Each sequence has its own blocks, from position `firsts` on. Some block must be left over."""
    starts = torch.arange(width) * block
    used = (starts >= firsts[:, None]) & (starts < lengths[:, None])
    tables = (used.flatten().cumsum(0) - 1).view_as(used).masked_fill(~used, blocks - 1)
    filled, entry = torch.zeros(2, blocks, dtype=torch.int64)
    filled[tables[used]] = (lengths[:, None] - starts)[used]
    entry[tables[used]] = torch.arange(width).expand_as(used)[used]
    return _scattered(bits, tables, lengths, filled, entry, block)


def _scattered(
    bits: Bits,
    tables: torch.Tensor,
    lengths: torch.Tensor,
    filled: torch.Tensor,
    entry: torch.Tensor,
    block: int,
) -> Pages:
    """Shuffles the blocks. Each holds `filled` tokens, and is at `entry` of its table."""
    # Block 0 stays in use, since a broadcast cache repeats it.
    places = torch.nn.functional.pad(shuffled(bits, len(filled) - 1) + 1, (1, 0))
    held, slots = places.argsort()[:, None], torch.arange(block)
    vacant, positions = slots >= filled[held], entry[held] * block + slots
    return Pages(places[tables], lengths, torch.arange(len(places)), vacant, positions)


def shuffled(bits: Bits, *shape: int) -> torch.Tensor:
    return bits.integers(shape, 0, 1 << 30).argsort(dim=-1, stable=True)
