"""The words for the pattern that errors form."""

import pytest
import torch

from bench.ops import Expected
from bench.runner.rank.judging.diagnosis import Mismatch, describe

VALUE = torch.arange(1, 8 * 32 + 1, dtype=torch.float64).view(8, 32)


def words(got, **lookalikes):
    expected = Expected(VALUE, torch.full_like(VALUE, 0.01), "float32")
    found = expected.compare(got)
    mismatch = Mismatch(got, expected, found.wrong, found.excess)
    return describe("output", mismatch, lookalikes).split("; ")


def zeroed(*index):
    got = VALUE.clone()
    got[index] = 0
    return got


@pytest.mark.parametrize(
    ("got", "hints"),
    [
        (zeroed(..., -1), ["only the last column", "all of them zero"]),
        (zeroed(slice(2)), ["only the first 2 rows", "all of them zero"]),
        (zeroed(3, slice(4, 9)), ["only columns 4 to 8", "only row 3", "all of them zero"]),
        (
            zeroed(..., slice(1, None, 4)),
            ["only one column in 4, from column 1", "all of them zero"],
        ),
        (-VALUE, ["the expected value negated"]),
        (VALUE / 2, ["exactly half the expected value"]),
        (VALUE * 1.25, ["1.25 times the expected value"]),
        (VALUE.flip(0), ["the right values in another order"]),
        (VALUE - 0.5, ["all of them too close to zero, as after truncation"]),
        (VALUE * torch.nan, ["all of them NaN"]),
    ],
)
def test_the_pattern_is_named(got, hints):
    assert words(got)[2:] == hints


def test_the_count_the_worst_element_and_a_lookalike_are_named():
    stale = VALUE + VALUE.square()
    assert words(stale, earlier=stale) == [
        "output: 256 of 256 elements are off",
        "worst at index [7, 31]: actual 65792, expected 256, bound 0.01",
        "equals earlier",
    ]
