"""The covering design of `--suite full`.

A probe fixes a few traits of an input. What it leaves open (the op's parameters, the dtype, the
world size) rotates by a hash of the probe, so adding a probe renames no other case.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import filterfalse
from typing import Any, Literal

from bench.model.cases import DTYPES, Sample, Shape
from bench.ops import Op
from bench.ops.formats import FP8
from bench.probes.values import PATTERNS

EVEN, ODD, CUBE = (48, 384), (37, 203), (6, 4, 128)
WIDTHS = (
    *(1, 2, 3, 5, 12, 24, 100, 251, 384, 1021, 2880, 5120, 7168, 14336, 28672),
    *((1 << bits) + step for bits in range(3, 17) for step in (-1, 0, 1)),
    *((1 << bits) + 128 for bits in range(10, 16)),
)
ROWS = (1, 2, 3, 5, 97, *((1 << bits) + step for bits in range(3, 12) for step in (-1, 0, 1)))
VIEWS = ("offset", "sliced", "padded", "stepped", "transposed", "broadcast")
VIEWS_3D = ("sliced", "packed", "transposed", "permuted")
PAST_INT32 = ((1 << 19) + 128, 4096)


@dataclass(frozen=True)
class Probe:
    extent: Shape | Sample
    """About (rows..., width), from which the op makes its variants; or a finished sample."""
    traits: dict[str, Any] = field(default_factory=dict)
    variant: int | None = None
    spread: Literal["all", "pairs", "dtypes", "one"] = "pairs"
    """Every dtype x world size; each dtype and each world size; each dtype; or one case."""
    mode: str = "eager"
    dtypes: tuple[str, ...] = DTYPES
    fewest_ranks: int = 1

    @cached_property
    def turn(self) -> int:
        return zlib.crc32(repr((self.extent, self.traits, self.variant, self.mode)).encode())

    def cells(self, dtypes: Sequence[str], world_sizes: Sequence[int]) -> list[tuple[str, int]]:
        """Narrowing the selection moves a probe to what is left; it does not drop it."""
        dtypes = [dtype for dtype in dtypes if dtype in self.dtypes]
        world_sizes = [size for size in world_sizes if size >= self.fewest_ranks]
        if self.traits.get("split"):
            world_sizes = [size for size in world_sizes if size % 2 == 0]
        if not dtypes or not world_sizes:
            return []
        several = [size for size in world_sizes if size > 1] or list(world_sizes)
        dtype = dtypes[self.turn % len(dtypes)]
        if self.spread == "all":
            return [(dtype, size) for dtype in dtypes for size in world_sizes]
        if self.spread == "dtypes":
            return [(dtype, several[0]) for dtype in dtypes]
        if self.spread == "one":
            return [(dtype, several[0])]
        pairs = [
            (dtypes[n % len(dtypes)], several[(self.turn // 7 + n) % len(several)])
            for n in range(max(len(dtypes), len(several)))
        ]
        return [*pairs, (dtype, 1)] if 1 in world_sizes else pairs

    def sample(self, op: Op, dtype: str, world_size: int) -> Sample | None:
        variants = [self.extent] if isinstance(self.extent, Sample) else op.variants(self.extent)
        if self.traits.get("tiled"):
            variants = [variant for variant in variants if op.keeps_rows_apart(variant)]
        if not variants:
            return None
        turn = zlib.crc32(f"{self.turn}/{dtype}/{world_size}".encode()) >> 8
        chosen = variants[(turn if self.variant is None else self.variant) % len(variants)]
        sample = replace(chosen, **self.traits)
        return op.fit(sample, len(sample.groups(world_size)[0]))


def _each_variant(op: Op, extent: Shape, traits: dict[str, Any], **how: Any) -> Iterator[Probe]:
    return (Probe(extent, traits, index, **how) for index in range(len(op.variants(extent))))


def _values(op: Op) -> Iterator[Probe]:
    for pattern in PATTERNS:
        if pattern in ("bits", "sweep"):
            yield Probe((540, 128), {"values": pattern}, variant=0)
            continue
        yield Probe(EVEN, {"values": pattern}, variant=0)
        yield Probe(EVEN, {"values": pattern})
        yield Probe(ODD, {"values": pattern})
    for name in filterfalse(op.holds_indices, op.tensors[1:]):
        for pattern in ("scales", "zeros", "small", "subnormal", "large", "outlier", "nonfinite"):
            yield Probe(EVEN, {"values": pattern, "aim": name})
        for pattern in ("positive", "negative"):
            yield Probe(EVEN, {"values": pattern, "aim": name}, variant=0)
            yield Probe(ODD, {"values": pattern, "aim": name})
    yield from _each_variant(op, (132, 128), {"values": "outlier"}, spread="one")
    if not op.only_communicates:
        for pattern in ("large", "small"):
            yield from _each_variant(op, (24, 120), {"values": pattern}, spread="dtypes")


def _sizes(op: Op) -> Iterator[Probe]:
    for extent in ((0, 128), (3, 0, 128), (1,), (128,), (1, 1), (2, 3, 2, 64)):
        yield Probe(extent, variant=0)
        yield Probe(extent)
    for width in WIDTHS:
        if width <= op.max_width:
            rows = 1 + width % 3 if width > 4096 else 4
            yield Probe((rows, width), {"values": "outlier"}, variant=0)
            yield Probe((rows + 1, width), {"values": "exact"}, spread="one")
    for rows in ROWS:
        yield Probe((rows, 32 if rows > 200 else 128), {"values": "scales"})
    for sample in op.corners():
        yield Probe(sample)


def _bulk(op: Op) -> Iterator[Probe]:
    """Grid limits, buffer limits from 256 KiB to 64 MiB, and 32-bit offsets."""
    tiled = {"tiled": True, "values": "exact" if op.only_communicates else "scales"}
    for rows in (65535, 65536, 65537):
        yield Probe((rows, 32), tiled, spread="one")
    for bits in range(17, 23):
        rows = (1 << bits) // 512
        spread: Literal["pairs", "dtypes"] = "pairs" if bits < 21 else "dtypes"
        yield Probe((rows - 1, 512), tiled, spread="one")
        yield Probe((4, rows // 4, 512), tiled, variant=0, spread=spread)
        yield Probe((rows + 1, 512), tiled | {"sequence": "twice"}, spread=spread)
        yield Probe((rows + 7, 509), tiled | {"values": "cancel"}, spread=spread)
    for bits in (23, 24, 25) if op.only_communicates else (24,):
        # Where a byte size can be reached with 4-byte elements, fewer of them are needed.
        dtypes = DTYPES if bits < 25 else DTYPES[:2]
        rows = (1 << bits) // 1024
        if op.only_communicates:
            yield Probe((4, rows // 4, 1024), tiled, 0, "one", dtypes=DTYPES[:2])
        yield Probe((rows + 3, 1024), tiled, 0, "one", dtypes=dtypes)
    yield Probe((3606, 7168), tiled, 0, "one", dtypes=DTYPES[:2])
    yield Probe(PAST_INT32, tiled, 0, "one", dtypes=DTYPES[:2])
    for name in op.tensors:
        if name not in op.weights and op.dtypes.get(name, FP8) == FP8:  # At most 4 GiB.
            yield Probe((4, 128), {"layouts": {name: "far"}}, 0, "one", dtypes=DTYPES[:2])


def _memory(op: Op) -> Iterator[Probe]:
    for name in op.tensors:
        for layout in VIEWS:
            yield Probe((12, 256), {"layouts": {name: layout}, "sequence": "again"}, variant=0)
            yield Probe((7, 75), {"layouts": {name: layout}})
        for layout in VIEWS_3D:
            yield Probe(CUBE, {"layouts": {name: layout}})
        for extent in ((12, 1, 128), (1, 128), (12, 1)):
            yield Probe(extent, {"layouts": {name: "singleton"}})
    for layout in VIEWS_3D:
        layouts = dict.fromkeys(op.tensors, layout)
        yield from _each_variant(op, CUBE, {"layouts": layouts}, spread="one")
    yield from _each_variant(op, (64, 64), {"layouts": {op.tensors[0]: "transposed"}}, spread="one")
    for turn in range(len(VIEWS)):
        mixed = {name: VIEWS[(turn + n * n) % len(VIEWS)] for n, name in enumerate(op.tensors)}
        yield Probe((300, 512), {"layouts": mixed}, spread="one")


def _ranks(op: Op) -> Iterator[Probe]:
    yield from _each_variant(op, (12, 120), {"values": "scales"}, spread="all")
    yield from _each_variant(op, (2, 5, 56), {"values": "exact"})
    if not op.distributed:
        return
    yield Probe((8, 512), {"values": "cancel"}, spread="all")
    if op.same_on_all_ranks:  # The order of two terms makes no difference.
        large = {"values": "cancel", "tiled": True}
        yield Probe((2083, 1031), large, fewest_ranks=3)
        yield Probe((16411, 1031), large, spread="one", dtypes=DTYPES[:2], fewest_ranks=3)
    for split in ("halves", "alternate"):
        yield from _each_variant(op, (6, 40), {"split": split})
        yield Probe((4, 6, 64), {"split": split, "sequence": "again"})


def _sequences(op: Op) -> Iterator[Probe]:
    for extent in ((1, 128), (12, 256), (67, 1024)):
        yield Probe(extent, {"sequence": "again"}, variant=0)
    yield Probe((12, 128), {"sequence": "sizes"})
    yield Probe((12, 128), {"sequence": "tour"}, variant=0)
    yield from _each_variant(op, (12, 128), {"sequence": "twice"}, spread="one")
    yield Probe((4, 128), {"sequence": "churn"}, variant=0)
    yield Probe((64, 1024), {"sequence": "churn"}, 0, "one")
    yield Probe((4, 128), {"sequence": "burst"}, spread="one")
    yield Probe((2, 128), {"sequence": "marathon"}, 0, "one")


def _modes(op: Op) -> Iterator[Probe]:
    first = op.tensors[0]
    yield Probe(EVEN, {"sequence": "tour"}, 0, "dtypes", "compile")
    yield Probe((6, 5, 75), {"layouts": {first: "sliced"}}, None, "one", "compile")
    yield Probe((12, 256), {}, 0, "one", "compile-dynamic")
    yield Probe(CUBE, {}, None, "one", "compile-dynamic")
    yield Probe(EVEN, {"sequence": "tour"}, 0, "one", "reduce-overhead")
    yield Probe(EVEN, {"sequence": "tour"}, 0, "pairs", "graph")
    yield Probe((12, 128), {"sequence": "interleaved"}, None, "pairs", "graph")
    yield Probe((4, 128), {"sequence": "burst"}, 0, "one", "graph")
    yield Probe((1025, 512), {"tiled": True}, None, "one", "graph")
    yield Probe(ODD, {"layouts": {first: "sliced"}}, None, "one", "graph")
    yield Probe((12, 256), {}, 0, "dtypes", "opcheck")
    yield from _each_variant(op, (5, 75), {}, spread="one", mode="opcheck")
    yield Probe(CUBE, {}, None, "one", "opcheck")
    yield Probe((12, 256), {"layouts": {first: "transposed"}}, 0, "one", "opcheck")


def probes(op: Op) -> Iterator[Probe]:
    for family in (_values, _sizes, _bulk, _memory, _ranks, _sequences, _modes):
        yield from family(op)


def is_past_int32(op: Op, sample: Sample) -> bool:
    return math.prod(op.arguments(sample)[op.tensors[0]].shape) >= 1 << 31
