import math
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bench.inputs.layouts import STRIDES
from bench.inputs.placement import GUARD, Copied, Placed
from bench.inputs.values import Draw, fill
from bench.numerics.bitwise import as_integers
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


@pytest.mark.slow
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


@pytest.mark.parametrize(
    ("layout", "strides", "offset"),
    [
        ("part16of96", (96, 8, 1), 16),
        ("lanes4of24", (72, 24, 1), 4),
        ("part16of20", (40, 8, 1), 16),
    ],
)
def test_a_slice_of_a_fused_tensor_has_its_strides_on_any_device(layout, strides, offset):
    values = torch.randn(5, 3, 8)
    placed, copied = (kind((5, 3, 8), values.dtype, layout, "cpu") for kind in (Placed, Copied))
    for argument in (placed, copied):
        argument.write_amid_poison(values, math.nan)
        assert torch.equal(argument.tensor, values)
        assert (argument.tensor.stride(), argument.tensor.storage_offset() % GUARD) == (
            strides,
            offset,
        )


@pytest.mark.parametrize("rows", [61, 1024])
@pytest.mark.parametrize("layout", ["dense", "offset", "transposed"])
def test_a_large_argument_reveals_a_write_in_it_and_on_both_sides(layout, rows):
    values, placed = torch.randn(rows, 512), Placed((1024, 512), torch.float32, layout, "cpu")
    last = 1024 * 512 - 1
    for place, damage in {
        -1: "surroundings",
        0: "input",
        last: "input",
        last + 1: "surroundings",
    }.items():
        placed.write_amid_poison(values, math.nan)
        assert placed.damage(values, in_place=False) is None
        placed.tensor.as_strided((1,), (1,), placed.tensor.storage_offset() + place).fill_(9)
        assert placed.damage(values, in_place=False) == damage
        assert placed.damage(values, in_place=True) == (None if damage == "input" else damage)
