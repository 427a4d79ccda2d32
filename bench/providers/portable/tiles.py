"""How a kernel's work is divided among programs and threads, as a function of the shape."""

import math
from typing import NamedTuple

VECTOR_BYTES = 16
SMALL_INPUT = 1 << 21
"""With fewer elements, latency counts for more than bandwidth, and work is spread thinly."""
LEAST_PEELED = 32
"""A narrower group has too few whole vectors to pay for its ends."""


class Tile(NamedTuple):
    groups: int
    """Of one program."""
    threads: int
    """Of one group."""
    vector: int
    """The neighbouring elements that a thread takes at a time."""
    peel: bool
    """Whether the ends of a group are taken apart from its aligned vectors."""


def _tile(
    elements: int, size: int, alignment: int, itemsize: int, aligned: int, unaligned: int
) -> Tile:
    """Every group starts at a multiple of `alignment`, and `size` of its elements are held.

    Of a large input, a thread takes about `aligned` or `unaligned` elements, as the groups start.
    """
    if elements < SMALL_INPUT:
        vector, per_thread, least_threads, most_threads = 4, 4, 256, 1024
    else:
        vector, least_threads, most_threads = VECTOR_BYTES // itemsize, 128, 512
        per_thread = unaligned if alignment % vector else aligned
    peel = alignment % vector != 0 and size >= LEAST_PEELED
    if not peel:
        vector = math.gcd(vector, alignment)
    threads = min(1 << ((size - 1) // per_thread).bit_length(), most_threads)
    return Tile(max(least_threads // threads, 1), threads, vector, peel)


def for_quantiser(elements: int, width: int, size: int, itemsize: int) -> Tile:
    return _tile(elements, size, math.gcd(width, size), itemsize, aligned=16, unaligned=8)


def for_norm(elements: int, size: int, held: int, itemsize: int) -> Tile:
    aligned = min(max(held // 128, 8), 32)
    return _tile(elements, held, size, itemsize, aligned, unaligned=32)
