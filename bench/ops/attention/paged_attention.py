from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, ClassVar

from bench.lazy import torch
from bench.model.cases import Sample, Shape
from bench.numerics.bits import Bits
from bench.ops.attention import features
from bench.ops.attention.batch import Batch
from bench.ops.attention.paging import Pool
from bench.ops.attention.softmax_attention import INTERMEDIATES, attend
from bench.ops.checks import Expected
from bench.ops.contract import CallContext, Op, round_up
from bench.ops.parameters import Flag, Integer, Real
from bench.ops.problem import Problem
from bench.ops.slicing import Slicing
from bench.ops.tensors import Dim, Index, Input, Output, Sizes, Weight
from bench.served import Model, Step, fused

CACHES = ("key_cache", "value_cache")
MOST_GATHERED = 1 << 20
"""Elements of keys that a general probe may make a call read."""
EACH_FEATURE: tuple[dict[str, Any], ...] = (
    {"window": 19},
    {"soft_cap": 2},
    {"sinks": True},
    {"cache": "fp8"},
    {"queries": 3},
    {"padding": True},
)
ALL_FEATURES = {name: value for each in EACH_FEATURE for name, value in each.items()}

_ROWS = "sequences*queries heads*group*head"
_CACHE = Weight(
    "blocks block heads head", span="head", encoding=features.cache_encoding, indexed=True
)


def _sample(shape: Shape, group: int, block: int = 16, gain: float = 1, **more: Any) -> Sample:
    """`group` query heads per key head. The scale is `gain` / sqrt(head size)."""
    return Sample(shape, {"group": group, "block": block, "gain": gain, **more})


def _pool(sizes: Sizes) -> Pool:
    return Pool(
        *(sizes[name] for name in ("sequences", "longest", "block", "private")),
        shortest=sizes["queries"],
        padding=sizes["padding"],
        in_order=sizes["markers"] != "none",
        common_prefix=sizes["common_prefix"],
        longest_first=sizes["markers"] == "none",
        needed=sizes["window"] and sizes["window"] + sizes["queries"] - 1,
    )


class PagedAttention(Op):
    """paged_attention(query, key_cache, value_cache, block_tables, lengths, scale): decoding.

    softmax(scale * query @ keys.T) @ values, over the first `lengths` slots of a sequence's blocks.
    A shape is (sequences, longest length, key heads, head size).
    """

    name = "paged_attention"
    dims = (
        Dim("sequences", least=0, independent=True),
        Dim("longest", most=features.MOST_TOKENS),
        Dim("heads", most=256),
        Dim("head", most=1024),
    )
    params: ClassVar = {
        "group": Integer(1, 1024),
        "block": Integer(1, 4096),
        "gain": Real(2.0**-10, 2.0**10),
        "private": Flag(default=False),
        "common_prefix": Flag(default=False, passed=False),
        **features.PARAMETERS,
        "queries": Integer(1, 32, default=1, feature=True),
    }
    tensors: ClassVar = {
        "query": Input(_ROWS, span="head"),
        **dict.fromkeys(CACHES, _CACHE),
        "block_tables": Index("sequences table_width", encoding="int32"),
        "lengths": Index("sequences", encoding="int32"),
        **features.TENSORS,
    }
    outputs: ClassVar = {"output": Output(_ROWS)}
    slicings = (Slicing("heads"), Slicing("sequences"))
    intermediates = INTERMEDIATES
    model_budget = 4
    max_width = 8193

    def upstream(self) -> list[Sample]:
        return [
            _sample((7, 523, 2, 128), 4),
            _sample((5, 70, 3, 64), 1, block=32),
            _sample((7, 523, 2, 128), 4, padding=True),
            _sample((5, 300, 2, 64), 8, window=128, sinks=True, cache="fp8", queries=2),
        ]

    def rotation(self, extent: Shape) -> list[Sample]:
        sequences, longest = math.prod(extent[:-1]), -(-extent[-1] // 8)
        return [
            _sample((sequences, longest, heads, head), group, 16, gain)
            for heads, head, group, gain in ((2, 32, 2, 1), (1, 32, 3, 2), (1, 64, 1, 0.5))
            if sequences * round_up(longest + 16, 16) * heads * head <= MOST_GATHERED
        ]

    def variants(self, extent: Shape) -> list[Sample]:
        alone = EACH_FEATURE if features.is_moderate(extent) else ()
        return [
            replace(plain, params=plain.params | each)
            for plain in self.rotation(extent)[:1]
            for each in (*alone, ALL_FEATURES)
        ]

    def corners(self) -> list[Sample]:
        # Long sequences are cut into partitions, which a second pass joins.
        lengths = [_sample((3, n, 1, 32), 3, gain=2) for n in (2047, 2049, 4100, 16385)]
        heads = [(80, 1, 16), (96, 7, 16), (128, 8, 32), (128, 32, 16), (256, 2, 64), (64, 4, 1)]
        return [
            *lengths,
            *(_sample((5, 131, 2, head), group, block) for head, group, block in heads),
            replace(_sample((65537, 3, 1, 16), 1, block=4), tiled=True),
            *(replace(_sample((4, 40, 2, 32), 2), layouts={name: "far"}) for name in CACHES),
            # Memory that was never written may hold NaN, which a weight of zero does not hide.
            _sample((5, 131, 2, 128), 4, vacant_nan=1),
            _sample((5, 70, 3, 64), 1, block=32, vacant_nan=1),
            _sample((3, 2049, 1, 32), 3, vacant_nan=1),
            *_blocks_and_pools(),
            *_with_markers(),
            *(_sample((5, 131, 2, 128), 4, vacant_nan=1, **each) for each in EACH_FEATURE),
        ]

    def fit(self, sample: Sample, ranks: int) -> Sample:
        sample = super().fit(sample, ranks)
        return sample.resized(1, max(sample.shape[1], sample.params.get("queries", 1)))

    def sizes(self, sample: Sample) -> Sizes:
        sizes = super().sizes(sample)
        pool = _pool(sizes)
        return {
            **sizes,
            "blocks": max(pool.blocks, sizes["pool"]),
            "table_width": pool.table_width,
            "reach": min(pool.needed or pool.longest, pool.longest),
            "value_size": sizes["head"],
        }

    def keeps_rows_apart(self, sample: Sample) -> bool:
        return bool(sample.params.get("queries", 1) == 1)

    def oracle_elements(self, sample: Sample) -> int:
        sizes = self.sizes(sample)
        per_token = sizes["heads"] * (sizes["group"] * sizes["queries"] + sizes["head"] // 2)
        return int(sizes["sequences"] * (sizes["reach"] + sizes["block"]) * per_token)

    def arrange(
        self, sample: Sample, drawn: dict[str, torch.Tensor], bits: Bits
    ) -> dict[str, torch.Tensor]:
        sizes = self.sizes(sample)
        pages = _pool(sizes).deal(bits).spread(bits, sizes["blocks"])
        found, tokens = {"block_tables": pages.tables[None], "lengths": pages.lengths[None]}, None
        if sizes["markers"] != "none":
            positions = pages.lengths[:, None] + torch.arange(-sizes["queries"], 0)
            tokens = features.marked(sizes, bits, positions.flatten(), pages.positions.flatten())
            found["query"] = tokens.query.flatten(1)[None]
        features.fill_pages(sizes, pages, drawn["key_cache"][0], drawn["value_cache"][0], tokens)
        return found | features.arranged_features(sizes, drawn, bits)

    def scalars(self, sample: Sample, context: CallContext) -> tuple[Any, ...]:
        return (features.scale_of(sample.params["gain"], sample.shape[-1]),)

    def model_calls(self, model: Model, step: Step) -> dict[str, Sample]:
        calls: dict[str, Sample] = {}
        for layer in model.attentions if step.phase != "prefill" else ():
            shape = (step.sequences, step.context, layer.key_heads, layer.head)
            paging = features.paging_parameters(model, step.pool, step.sequences * step.context)
            params = features.layer_parameters(layer) | paging
            params["queries"] = step.tokens // step.sequences
            layouts = {"query": layer.views["query"]}
            # An engine may keep each block's keys and values side by side.
            halves = fused(**dict.fromkeys(CACHES, paging["block"] * layer.key_heads * layer.head))
            calls |= {
                layer.name: Sample(shape, params, layouts=layouts),
                f"{layer.name}.tally": Sample(
                    shape, params | {"markers": "tally"}, layouts=layouts
                ),
                f"{layer.name}.fp8": Sample(
                    shape, params | {"cache": "fp8", "padding": True}, layouts=layouts | halves
                ),
            }
        return calls

    def expect(self, problem: Problem) -> tuple[Expected, ...]:
        query, lengths, params = problem.own("query"), problem.own("lengths"), problem.params
        used, tables = problem.own("block_tables").unique(return_inverse=True)
        keys, values = features.stored_tokens(problem, CACHES, used)
        starts, block, head = torch.arange(len(lengths) + 1), params["block"], problem.shape[-1]
        batch = Batch(
            starts * params["queries"], lengths, tables * block, block, window=params["window"]
        )
        heads = query.unflatten(1, (query.shape[1] // head, head))
        output = attend(problem, heads, keys, values, batch, features.scoring(problem)).output
        return (Expected(output.value.flatten(1), output.bound.flatten(1), output.dtype),)


def _blocks_and_pools() -> list[Sample]:
    """Hybrid models have blocks that are no power of two, and real pools more than 2^16 blocks."""
    blocks = [_sample((5, 2 * block + 77, 1, 64), 4, block) for block in (3, 48, 256, 544, 1056)]
    return [
        *blocks,
        _sample((5, 77, 8, 128), 4),
        _sample((3, 77, 40, 64), 1),
        replace(_sample((5, 131, 1, 32), 3, pool=70001), spliced=True),
        *(replace(_sample((4, 40, 2, 32), 2, pool=9), layouts={name: "far"}) for name in CACHES),
    ]


def _with_markers() -> list[Sample]:
    def tally(shape: Shape, group: int = 4, block: int = 16, **more: Any) -> Sample:
        return _sample(shape, group, block, markers="tally", **more)

    def ladder(longest: int, **more: Any) -> Sample:
        return _sample((5, longest, 2, 64), 4, markers="ladder", **more)

    return [
        replace(tally((1, 131_072, 1, 128), 64), spliced=True),
        replace(tally((3, 16_411, 1, 128), 16), spliced=True),
        replace(tally((1, 8200, 8, 128), 8), spliced=True),
        *(tally((9, longest, 2, 64)) for longest in (255, 512, 1025, 4099)),
        tally((5, 2200, 1, 64), block=544),
        # An engine may attend to a prefix that the whole batch shares once, and join the rest.
        *(tally(shape, common_prefix=True) for shape in ((9, 1100, 2, 128), (40, 4099, 1, 64))),
        *(tally((9, 2 * window + 75, 2, 64), window=window) for window in (1, 16, 128, 1024)),
        tally((4, 9001, 1, 128), 8, window=4096),
        *(tally((9, 259, 2, 64), queries=queries) for queries in (2, 5, 17)),
        tally((9, 259, 2, 64), queries=5, window=128),
        *(tally((5, 4099, 2, 64), **each) for each in EACH_FEATURE[1:]),
        *(ladder(longest) for longest in (131, 4099)),
        ladder(131, cache="fp8"),
        ladder(131, sinks=True, soft_cap=30),
        *(ladder(longest, soft_cap=50) for longest in (131, 4099)),
        replace(_sample((5, 131, 2, 64), 4, soft_cap=30), values="large"),
    ]
