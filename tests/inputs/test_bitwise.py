import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bench.inputs.layouts import VIEWS, block_shape, view_of
from bench.numerics.bitwise import any_raised, as_integers, identical, same_bits
from bench.runner.rank.judging.records import Record, on_host

DTYPES = [torch.uint8, torch.float8_e4m3fn, torch.bfloat16, torch.float32, torch.int64]
SHAPES = st.lists(st.integers(0, 4), max_size=3).map(tuple)


@st.composite
def tensors(draw):
    """Of any bits, NaN's among them, and perhaps not dense."""
    shape, dtype = draw(SHAPES), draw(st.sampled_from(DTYPES))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    raw = torch.randint(256, (*shape, 2, 8), dtype=torch.uint8, generator=generator)
    spaced = raw.view(dtype)[..., 0, 0]
    return spaced.contiguous() if draw(st.booleans()) else spaced


@given(tensors(), st.data())
def test_one_flipped_bit_is_seen_wherever_it_is(tensor, data):
    copy = tensor.clone(memory_format=torch.contiguous_format)
    assert identical(tensor, copy)
    assert not same_bits(tensor, copy[None])
    if copy.numel():
        as_integers(copy).view(-1)[data.draw(st.integers(0, copy.numel() - 1))] ^= 1
        assert not same_bits(tensor, copy)


@given(st.lists(st.tuples(st.booleans(), st.booleans())))
def test_flags_are_read_together_whether_or_not_they_are_tensors(flags):
    mixed = [torch.tensor(value) if is_tensor else value for value, is_tensor in flags]
    assert any_raised(mixed) == any(value for value, _ in flags)


@given(st.lists(st.tuples(st.lists(tensors(), max_size=3), st.lists(tensors(), max_size=2))))
def test_results_that_are_fetched_together_keep_their_bits_and_their_places(calls):
    records = [Record(None, seen, kept, [], []) for seen, kept in calls]
    for record, fetched in zip(records, on_host(records, torch.device("cpu")), strict=True):
        for group in ("first_seen", "kept"):
            pairs = zip(getattr(record, group), getattr(fetched, group), strict=True)
            assert all(identical(*pair) for pair in pairs)


@pytest.mark.parametrize("layout", sorted(VIEWS))
@pytest.mark.parametrize("width", [128, 131])
def test_a_large_view_is_compared_in_all_of_its_cells_and_in_no_others(layout, width):
    shape = (3, 64, width)
    blocks = [torch.full(block_shape(shape, layout), n, dtype=torch.int16) for n in (1, 2)]
    first, second = (view_of(block, shape, layout) for block in blocks)
    values = torch.arange(64 * width, dtype=torch.int16).view(64, width)
    for row in (*first, *second):
        row.copy_(values)
    assert same_bits(first, second)
    assert same_bits(first, second.contiguous())
    second[-1, -1, -1] += 1
    assert not same_bits(first, second)
    assert not same_bits(first, second.contiguous())
