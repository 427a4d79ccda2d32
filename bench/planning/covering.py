"""The covering design of `--suite full`.

A probe fixes a few traits of an input. What it leaves open (the op's variant, the dtype, the world
size) is picked by a hash of the probe alone, so adding a probe renames no other case.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal

from bench.inputs.payloads import largest_tensor, patterned
from bench.inputs.values import PATTERNS
from bench.model.cases import DTYPES, Sample, Shape
from bench.numerics.formats import FP8
from bench.ops import Index, Op, Weight
from bench.ops.contract import largest_output
from bench.planning.tiling import may_tile
from bench.planning.trials import with_own_axes
from bench.planning.validity import takes_layout

EVEN, ODD, CUBE = (48, 384), (37, 203), (6, 4, 128)
WIDTHS = (
    *(1, 2, 3, 5, 12, 24, 100, 251, 384, 1021, 2880, 5120, 7168, 14336, 28672),
    *((1 << bits) + step for bits in range(3, 17) for step in (-1, 0, 1)),
    *((1 << bits) + 128 for bits in range(10, 16)),
)
ROWS = (1, 2, 3, 5, 97, *((1 << bits) + step for bits in range(3, 12) for step in (-1, 0, 1)))
VIEWS = ("offset", "sliced", "padded", "stepped", "transposed", "broadcast")
VIEWS_3D = ("sliced", "packed", "transposed", "permuted")
AIMED_PATTERNS = ("scales", "zeros", "small", "subnormal", "large", "outlier", "nonfinite")
PAST_INT32 = ((1 << 19) + 128, 4096)
HALF_DTYPES = DTYPES[:2]
FURTHER_VARIANT_ODDS = 3
"""A variant besides the first runs under one open probe in this many."""

_MIXED_VIEWS = VIEWS[:6]
_HASHED_FIELDS = (
    "shape",
    "params",
    "values",
    "aim",
    "layouts",
    "tiled",
    "split",
    "sequence",
    "calls",
)
"""These two lists decide ids, so they never grow."""

Spread = Literal["all", "pairs", "dtypes", "one"]
"""Every dtype x world size; each dtype and each world size; each dtype; or one case."""


def _hash(text: str) -> int:
    return zlib.crc32(text.encode())


@dataclass(frozen=True)
class Probe:
    extent: Shape | Sample
    """About (rows..., width), from which the op makes its variants; or a finished sample."""
    _: KW_ONLY
    traits: dict[str, Any] = field(default_factory=dict)
    """Fields of the sample."""
    variant: int | None = None
    """None leaves it open."""
    spread: Spread = "pairs"
    mode: str = "eager"
    dtypes: tuple[str, ...] = DTYPES
    fewest_ranks: int = 1

    @cached_property
    def _digest(self) -> int:
        extent = repr(self.extent)
        if isinstance(self.extent, Sample):
            known = (f"{name}={getattr(self.extent, name)!r}" for name in _HASHED_FIELDS)
            extent = f"Sample({', '.join(known)})"
        return _hash(f"({extent}, {self.traits!r}, {self.variant!r}, {self.mode!r})")

    def cells(self, dtypes: Sequence[str], world_sizes: Sequence[int]) -> list[tuple[str, int]]:
        """Narrowing the selection moves a probe to what is left; it does not drop it."""
        dtypes = [dtype for dtype in dtypes if dtype in self.dtypes]
        world_sizes = [size for size in world_sizes if size >= self.fewest_ranks]
        if self.traits.get("split"):
            world_sizes = [size for size in world_sizes if size % 2 == 0]
        if not dtypes or not world_sizes:
            return []
        several = [size for size in world_sizes if size > 1] or list(world_sizes)
        dtype = dtypes[self._digest % len(dtypes)]
        if self.spread == "all":
            return [(dtype, size) for dtype in dtypes for size in world_sizes]
        if self.spread == "dtypes":
            return [(dtype, several[0]) for dtype in dtypes]
        if self.spread == "one":
            return [(dtype, several[0])]
        pairs = [
            (dtypes[n % len(dtypes)], several[(self._digest // 7 + n) % len(several)])
            for n in range(max(len(dtypes), len(several)))
        ]
        return [*pairs, (dtype, 1)] if 1 in world_sizes else pairs

    def samples(
        self, op: Op, cells: Sequence[tuple[str, int]]
    ) -> Iterator[tuple[str, int, Sample]]:
        taking_turns, further = variants_of(op, self.extent, tiled=bool(self.traits.get("tiled")))
        for dtype, world_size in cells:
            cell = f"{self._digest}/{dtype}/{world_size}"
            turn = _hash(cell) >> 8 if self.variant is None else self.variant
            chosen = [taking_turns[turn % len(taking_turns)]] if taking_turns else []
            if self.variant is None:
                chosen += [
                    v for v in further if not (_hash(cell + v.name) >> 8) % FURTHER_VARIANT_ODDS
                ]
            for variant in chosen:
                yield dtype, world_size, self._applied(op, variant, world_size)

    def _applied(self, op: Op, variant: Sample, world_size: int) -> Sample:
        sample = op.normalised(replace(variant, **self.traits))
        sample = op.fit(sample, len(sample.groups(world_size)[0]))
        if sample.aim and sample.aim not in patterned(op, sample):
            sample = replace(sample, aim="")
        layouts = {k: v for k, v in sample.layouts.items() if takes_layout(op, sample, k, v)}
        return sample if layouts == sample.layouts else replace(sample, layouts=layouts)


def variants_of(
    op: Op, extent: Shape | Sample, tiled: bool = False
) -> tuple[list[Sample], list[Sample]]:
    """Those of which a probe takes one, and the further ones, which it takes on top."""
    if isinstance(extent, Sample):
        return [extent], []
    extent = with_own_axes(op, extent)
    rotation, others = op.rotation(extent), op.variants(extent)
    if tiled:
        rotation = rotation and [variant for variant in rotation if may_tile(op, variant)]
        others = [variant for variant in others if may_tile(op, variant)]
    return (others[:1], others[1:]) if rotation is None else (rotation, others)


def _each_variant(op: Op, extent: Shape, **how: Any) -> Iterator[Probe]:
    taking_turns, further = variants_of(op, extent)
    yield from (Probe(extent, variant=index, **how) for index in range(len(taking_turns)))
    yield from (Probe(sample, **how) for sample in further)


def _widest(op: Op, dtypes: tuple[str, ...] = DTYPES, **traits: Any) -> Probe:
    """Kernels loop over rows too wide for one tile, in code with strides and casts of its own."""
    width = max(width for width in WIDTHS if width <= op.max_width and width % 16 == 0)
    return Probe((3, width), traits=traits, variant=0, spread="one", dtypes=dtypes)


def _values(op: Op) -> Iterator[Probe]:
    for pattern in PATTERNS:
        traits = {"values": pattern}
        if pattern in ("bits", "sweep"):
            yield Probe((540, 128), traits=traits, variant=0)
            continue
        yield Probe(EVEN, traits=traits, variant=0)
        yield Probe(EVEN, traits=traits)
        yield Probe(ODD, traits=traits)
    for name in patterned(op, op.upstream()[0])[1:]:
        for pattern in AIMED_PATTERNS:
            yield Probe(EVEN, traits={"values": pattern, "aim": name})
        for pattern in ("positive", "negative"):
            yield Probe(EVEN, traits={"values": pattern, "aim": name}, variant=0)
            yield Probe(ODD, traits={"values": pattern, "aim": name})
    yield from _each_variant(op, (132, 128), traits={"values": "outlier"}, spread="one")
    if not op.only_communicates:
        for pattern in ("large", "small"):
            yield from _each_variant(op, (24, 120), traits={"values": pattern}, spread="dtypes")
        for pattern in ("faint", "loud"):
            yield from _each_variant(op, (10, 120), traits={"values": pattern}, spread="dtypes")
        for name in patterned(op, op.upstream()[0])[1:]:
            yield Probe(EVEN, traits={"values": "comb", "aim": name}, spread="one")
        # The bound of so long a sum hides a rounding to float16, but not an overflow.
        for number, name in enumerate(patterned(op, op.upstream()[0])):
            yield _widest(op, DTYPES[1:], values="large", aim=name if number else "")


def _sizes(op: Op) -> Iterator[Probe]:
    for extent in ((0, 128), (3, 0, 128), (1,), (128,), (1, 1), (2, 3, 2, 64)):
        yield Probe(extent, variant=0)
        yield Probe(extent)
    for width in WIDTHS:
        if width <= op.max_width:
            rows = 1 + width % 3 if width > 4096 else 4
            yield Probe((rows, width), traits={"values": "outlier"}, variant=0)
            yield Probe((rows + 1, width), traits={"values": "exact"}, spread="one")
        if width <= op.max_width and not op.only_communicates:
            yield Probe((8, width), traits={"values": "comb"}, variant=0, spread="one")
            rows = 24 if width <= 8192 else 8
            yield Probe((rows, width), traits={"values": "spike"}, spread="one")
    for rows in ROWS:
        yield Probe((rows, 32 if rows > 200 else 128), traits={"values": "scales"})
    yield from map(Probe, op.corners())


def _bulk(op: Op) -> Iterator[Probe]:
    """Grid limits, buffer limits from 256 KiB to 64 MiB, and 32-bit offsets."""
    tiled = {"tiled": True, "values": "exact" if op.only_communicates else "scales"}
    for rows in (65535, 65536, 65537):
        yield Probe((rows, 32), traits=tiled, spread="one")
    for bits in range(17, 23):
        rows = (1 << bits) // 512
        spread: Spread = "pairs" if bits < 21 else "dtypes"
        yield Probe((rows - 1, 512), traits=tiled, spread="one")
        yield Probe((4, rows // 4, 512), traits=tiled, variant=0, spread=spread)
        yield Probe((rows + 1, 512), traits=tiled | {"sequence": "twice"}, spread=spread)
        yield Probe((rows + 7, 509), traits=tiled | {"values": "cancel"}, spread=spread)
    once = partial(Probe, traits=tiled, variant=0, spread="one", dtypes=HALF_DTYPES)
    for bits in (23, 24, 25) if op.only_communicates else (24,):
        rows = (1 << bits) // 1024
        if op.only_communicates:
            yield once((4, rows // 4, 1024))
        # Where a byte size can be reached with 4-byte elements, fewer of them are needed.
        yield once((rows + 3, 1024), dtypes=DTYPES if bits < 25 else HALF_DTYPES)
    yield once((3606, 7168))
    yield once(PAST_INT32)
    yield from map(once, _only_output_past_int32(op))
    for name in op.signature:
        if _is_narrow_activation(op, op.upstream()[0], name):
            yield once((4, 128), traits={"layouts": {name: "far"}})


def _only_output_past_int32(op: Op) -> list[Sample]:
    """A matmul's output may be far larger than its inputs, and has offsets of its own."""
    rows, width = PAST_INT32
    if op.distributed:
        return []
    taking_turns, _ = variants_of(op, (8, width), tiled=True)
    tall = (op.fit(variant.resized(op.row_axis, rows), 1) for variant in taking_turns)
    return [s for s in tall if largest_tensor(op, s) < 1 << 31 <= largest_output(op, s)][:1]


def _is_narrow_activation(op: Op, sample: Sample, name: str) -> bool:
    """Whether a view of it that spans 2^31 elements takes at most 4 GiB."""
    narrow = op.encoding(name, sample, "float16").name in ("float16", FP8)
    return narrow and not isinstance(op.signature[name], Weight | Index)


def can_lie_far_apart(op: Op, sample: Sample, name: str) -> bool:
    """Of two rows, the stride itself would pass 32 bits, which no BLAS takes and no model has."""
    shape = op.arguments(sample)[name].shape
    return _is_narrow_activation(op, sample, name) and len(shape) > 1 and 2 < shape[0] <= 64


def _memory(op: Op) -> Iterator[Probe]:
    names = list(op.signature)
    for name in names:
        for layout in VIEWS:
            view = {"layouts": {name: layout}}
            yield Probe((12, 256), traits=view | {"sequence": "again"}, variant=0)
            yield Probe((7, 75), traits=view)
        for layout in VIEWS_3D:
            yield Probe(CUBE, traits={"layouts": {name: layout}})
        for extent in ((12, 1, 128), (1, 128), (12, 1)):
            yield Probe(extent, traits={"layouts": {name: "singleton"}})
    for name in names:
        if not isinstance(op.signature[name], Weight | Index):
            yield _widest(op, layouts={name: "sliced"})
    names = [name for name in names if not op.signature[name].when]
    for layout in VIEWS_3D:
        layouts = dict.fromkeys(names, layout)
        yield from _each_variant(op, CUBE, traits={"layouts": layouts}, spread="one")
    transposed = {"layouts": {names[0]: "transposed"}}
    yield from _each_variant(op, (64, 64), traits=transposed, spread="one")
    count = len(_MIXED_VIEWS)
    for turn in range(count):
        mixed = {name: _MIXED_VIEWS[(turn + n * n) % count] for n, name in enumerate(names)}
        yield Probe((300, 512), traits={"layouts": mixed}, spread="one")


def _ranks(op: Op) -> Iterator[Probe]:
    yield from _each_variant(op, (12, 120), traits={"values": "scales"}, spread="all")
    yield from _each_variant(op, (2, 5, 56), traits={"values": "exact"})
    if not op.distributed:
        return
    yield Probe((8, 512), traits={"values": "cancel"}, spread="all")
    if op.same_on_all_ranks:  # The order of two terms makes no difference.
        large = partial(Probe, traits={"values": "cancel", "tiled": True}, fewest_ranks=3)
        yield large((2083, 1031))
        yield large((16411, 1031), spread="one", dtypes=HALF_DTYPES)
    for split in ("halves", "alternate"):
        yield from _each_variant(op, (6, 40), traits={"split": split})
        yield Probe((4, 6, 64), traits={"split": split, "sequence": "again"})


def _calls(sequence: str) -> dict[str, str]:
    return {"sequence": sequence}


def _sequences(op: Op) -> Iterator[Probe]:
    for extent in ((1, 128), (12, 256), (67, 1024)):
        yield Probe(extent, traits=_calls("again"), variant=0)
    yield Probe((12, 128), traits=_calls("sizes"))
    yield Probe((12, 128), traits=_calls("tour"), variant=0)
    yield from _each_variant(op, (12, 128), traits=_calls("twice"), spread="one")
    yield Probe((4, 128), traits=_calls("churn"), variant=0)
    yield Probe((64, 1024), traits=_calls("churn"), variant=0, spread="one")
    yield Probe((4, 128), traits=_calls("burst"), spread="one")
    yield Probe((2, 128), traits=_calls("marathon"), variant=0, spread="one")


def _modes(op: Op) -> Iterator[Probe]:
    first = next(iter(op.signature))
    sliced, transposed = ({"layouts": {first: layout}} for layout in ("sliced", "transposed"))
    one = partial(Probe, spread="one")
    yield Probe(EVEN, traits=_calls("tour"), variant=0, spread="dtypes", mode="compile")
    yield one((6, 5, 75), traits=sliced, mode="compile")
    yield one((12, 256), variant=0, mode="compile-dynamic")
    yield one(CUBE, mode="compile-dynamic")
    yield one(EVEN, traits=_calls("tour"), variant=0, mode="reduce-overhead")
    yield Probe(EVEN, traits=_calls("tour"), variant=0, mode="graph")
    yield Probe((12, 128), traits=_calls("interleaved"), mode="graph")
    yield one((4, 128), traits=_calls("burst"), variant=0, mode="graph")
    yield one((1025, 512), traits={"tiled": True}, mode="graph")
    yield one(ODD, traits=sliced, mode="graph")
    yield Probe((12, 256), variant=0, spread="dtypes", mode="opcheck")
    yield from _each_variant(op, (5, 75), spread="one", mode="opcheck")
    yield one(CUBE, mode="opcheck")
    yield one((12, 256), traits=transposed, variant=0, mode="opcheck")


def probes(op: Op) -> Iterator[Probe]:
    for family in (_values, _sizes, _bulk, _memory, _ranks, _sequences, _modes):
        yield from family(op)
