import math
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bench.inputs.layouts import STRIDES
from bench.inputs.placement import Placed, as_integers
from bench.inputs.values import Draw, fill
from bench.numerics.formats import FORMATS

DIGEST = """
import torch, zlib
from bench.numerics.formats import FORMATS
from bench.inputs.values import PATTERNS, Draw, fill
for pattern in PATTERNS:
    for dtype in ("float16", "bfloat16", "float32"):
        values = fill(pattern, Draw("key", (9, 200), 32, FORMATS[dtype], 1, 3), True)
        print(zlib.crc32(bytes(values.nan_to_num(7).view(torch.uint8).flatten().tolist())))
"""


def test_inputs_have_the_same_bits_with_and_without_vector_instructions(bench):
    def digests(**env):
        return subprocess.check_output([sys.executable, "-c", DIGEST], env=bench.env | env)

    assert digests() == digests(ATEN_CPU_CAPABILITY="default")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_pattern_reaches_the_quantiser(dtype):
    every = torch.arange(-32768, 32768, dtype=torch.int16)
    numbers = every.view(FORMATS[dtype].dtype)
    for pattern, wanted in (("bits", ~numbers.isnan()), ("sweep", numbers.abs() <= 448)):
        values = fill(pattern, Draw("key", (540, 128), 128, FORMATS[dtype], 0, 1), True)
        assert torch.isin(every[wanted], as_integers(values)).all()


def test_an_outlier_visits_every_lane():
    values = fill("outlier", Draw("key", (48, 384), 128, FORMATS["float16"], 0, 1), True)
    assert len(values.view(-1, 128).abs().argmax(1).unique()) == 128


@given(
    st.sampled_from(sorted(STRIDES.keys() - {"far", "broadcast"})),
    st.lists(st.integers(1, 5), min_size=1, max_size=4).map(tuple),
)
def test_a_view_holds_the_values_and_reveals_a_write_in_or_around_it(layout, shape):
    values = torch.arange(math.prod(shape), dtype=torch.float32).view(shape)
    placed = Placed(shape, torch.float32, layout, torch.device("cpu"))
    placed.write_amid_poison(values, math.nan)
    assert torch.equal(placed.tensor, values)
    assert placed.damage(values, in_place=False) is None
    placed.tensor.add_(1)
    assert placed.damage(values, in_place=True) is None
    assert placed.damage(values, in_place=False) == "input"
    placed.tensor.as_strided((1,), (1,), placed.tensor.storage_offset() - 1).zero_()
    assert placed.damage(values, in_place=True) == "surroundings"
