"""Draws a tensor of any size at the speed of a copy, with the same bits on every device.

Only a short pool is random, and all arithmetic happens on the CPU. The device copies pieces of the
pool from random offsets, so there is no period that a wrong tile or block offset could land on.
"""

from __future__ import annotations

import math
from dataclasses import replace

from bench.inputs.values import PEAKS, UNIFORM_PATTERNS, Draw, fill, quiet, with_peaks
from bench.lazy import torch
from bench.model.cases import Shape
from bench.numerics.bits import Bits
from bench.numerics.bitwise import as_integers
from bench.numerics.encodings import Encoding

SPLICED_ABOVE = 1 << 17
"""Elements of one tensor."""
POOL = 1 << 16
WINDOW = 4093
"""A prime, so that the seams fall elsewhere in each row."""
PATTERN_ELEMENTS, FEWEST_PATTERN_ROWS = 1 << 18, 31
PIECES_AT_ONCE = 1 << 16
"""One copy stays far below 2^31 elements."""


def spliced_codes(
    encoding: Encoding, shape: Shape, bits: Bits, device: torch.device | None
) -> torch.Tensor:
    pool = encoding.random(bits, (POOL * encoding.per_element,))
    return _windows(pool, encoding.stored_shape(shape), bits, device)


def spliced_fill(
    pattern: str, draw: Draw, aimed: bool, device: torch.device | None
) -> torch.Tensor:
    bits = Bits(f"{draw.key}/{draw.rank}/windows")
    if not aimed or pattern in UNIFORM_PATTERNS:
        pool = fill(pattern, replace(draw, shape=(POOL,)), aimed)
        return _windows(pool, draw.shape, bits, device)
    if pattern in PEAKS:
        pool = quiet(draw, (POOL,)).to(draw.format.dtype)
        return with_peaks(_windows(pool, draw.shape, bits, device), draw, PEAKS[pattern])
    return _rows_at_random(pattern, draw, device)


def _windows(
    pool: torch.Tensor, shape: Shape, bits: Bits, device: torch.device | None
) -> torch.Tensor:
    count = math.prod(shape)
    starts = bits.integers((-(-count // WINDOW),), 0, POOL - WINDOW)
    return _gathered(pool.to(device).unfold(0, WINDOW, 1), starts).view(-1)[:count].view(shape)


def _rows_at_random(pattern: str, draw: Draw, device: torch.device | None) -> torch.Tensor:
    """For a pattern in which an element's place in its row matters."""
    rows, width = math.prod(draw.shape[:-1]), draw.shape[-1]
    distinct = min(rows, max(PATTERN_ELEMENTS // width, FEWEST_PATTERN_ROWS))
    # Each row once, and then at random, but never twice running. All ranks take the same turns.
    steps = Bits(f"{draw.key}/rows").integers((rows,), 1, max(distinct - 1, 1))
    steps[:distinct] = 1
    turns = (steps.cumsum(0) - 1) % distinct
    pool = fill(pattern, replace(draw, shape=(distinct, width)), aimed=True)
    return _gathered(pool.to(device), turns).view(draw.shape)


def _gathered(pieces: torch.Tensor, order: torch.Tensor) -> torch.Tensor:
    source = as_integers(pieces)
    whole = source.new_empty((len(order), source.shape[1]))
    parts = zip(
        order.to(source.device).split(PIECES_AT_ONCE), whole.split(PIECES_AT_ONCE), strict=True
    )
    for chosen, part in parts:
        torch.index_select(source, 0, chosen, out=part)
    return whole.view(pieces.dtype)
