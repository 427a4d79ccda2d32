"""Marked tokens rely on each slot of a paged cache knowing its place in every sequence."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from bench.numerics.bits import Bits
from bench.ops.attention.paging import Pool


@given(
    st.builds(
        Pool,
        sequences=st.integers(0, 70),
        longest=st.integers(5, 200),
        block=st.integers(1, 33),
        private=st.booleans(),
        shortest=st.integers(1, 5),
        padding=st.booleans(),
        in_order=st.just(True),
        common_prefix=st.booleans(),
        longest_first=st.booleans(),
    )
)
def test_a_slot_has_the_position_at_which_each_sequence_reads_it(pool):
    pages = pool.deal(Bits("key"))
    assert len(pages.blocks) == pool.blocks
    for table, length in zip(pages.tables, pages.lengths.tolist(), strict=True):
        assert pages.positions[table].flatten()[:length].equal(torch.arange(length))
        assert pages.vacant[table].flatten().tolist().index(True) == length
        assert pages.vacant[table].flatten()[length:].all()
