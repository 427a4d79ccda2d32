"""Stored runs and known failures name cases by id, and a seed must draw the same bits for ever."""

import zlib

import pytest
import torch

from bench import registry
from bench.inputs.values import Draw, fill
from bench.model.job import Job
from bench.numerics.formats import FORMATS
from bench.planning.plan import make_plan

IDS = {
    "add_rms_norm": (957, 958817568),
    "all_gather": (1180, 1843639185),
    "all_gather_matmul": (1356, 112638719),
    "all_reduce": (1043, 1030332860),
    "all_to_all": (1115, 1994153265),
    "block_scaled_matmul": (966, 449471434),
    "gated_rms_norm": (1503, 3398914319),
    "group_quant": (944, 543418603),
    "matmul_reduce_scatter": (1339, 462764324),
    "paged_attention": (915, 2753933179),
    "reduce_scatter": (1165, 112407973),
    "rotary_embedding": (964, 3135126832),
    "silu_and_mul": (684, 3807144088),
    "token_quant": (684, 3108453092),
    "topk_softmax": (740, 2411356214),
}
"""Of the first release's `full` suite for `torch` on a CPU: how many, and their checksum."""
ADDED_SINCE = ("vacant_nan", "x1031-cancel")
"""A word in the id of each probe that came later."""
INPUTS = {
    "normal": 3795223765,
    "exact": 1812472653,
    "swing": 1181073061,
    "scales": 2025621457,
    "blank": 453690443,
    "zeros": 430964463,
    "subnormal": 1390089510,
    "tiny": 1486993880,
    "small": 223128263,
    "large": 3481434336,
    "limit": 266693426,
    "outlier": 3347375029,
    "positive": 1579591742,
    "negative": 1959542062,
    "constant": 3546174979,
    "cancel": 142795207,
    "ties": 2930959237,
    "bits": 1425177840,
    "sweep": 3023834936,
    "nonfinite": 3622753467,
}


def test_no_case_has_been_renamed_or_dropped():
    registry.load()
    job = Job(suite="full", ops=list(IDS), providers=["torch"], platform="cpu")
    ids = sorted(case.id for case in make_plan(job, 2, lambda _: None).cases)
    first = [name for name in ids if not any(word in name for word in ADDED_SINCE)]
    by_op = {op: [name for name in first if name.startswith(f"{op}/")] for op in IDS}
    assert {op: (len(own), zlib.crc32("\n".join(own).encode())) for op, own in by_op.items()} == IDS
    assert {name.split("/")[2] for name in ids if "vacant_nan" in name} == {
        "float16",
        "bfloat16",
        "float32",
    }


@pytest.mark.parametrize("pattern", INPUTS)
def test_a_pattern_draws_the_bits_that_it_always_has(pattern):
    checksum = 0
    for dtype in ("float16", "bfloat16", "float32"):
        values = fill(pattern, Draw("key", (9, 200), 32, FORMATS[dtype], 1, 3), True)
        raw = values.nan_to_num(7).view(torch.uint8).flatten().tolist()
        checksum = zlib.crc32(bytes(raw), checksum)
    assert checksum == INPUTS[pattern]
