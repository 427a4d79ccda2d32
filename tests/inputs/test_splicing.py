import zlib

import pytest
import torch

from bench.inputs.splicing import spliced_codes, spliced_fill
from bench.inputs.values import PATTERNS, Draw, fill
from bench.numerics.bits import Bits
from bench.numerics.bitwise import as_integers
from bench.numerics.edges import edges
from bench.numerics.encodings import ENCODINGS
from bench.numerics.formats import FORMATS, FP8

torch.set_num_threads(1)  # As in a rank. More would fight the other workers for the cores.


def drawn(pattern, shape=(700, 512), dtype="bfloat16", device=None):
    return spliced_fill(pattern, Draw("key", shape, 128, FORMATS[dtype], 0, 1), True, device)


def checksum(device=None):
    tensors = [drawn(pattern, device=device) for pattern in ("normal", "scales", "comb")]
    tensors.append(drawn("spike", dtype=FP8, device=device))
    tensors.append(spliced_codes(ENCODINGS["int4"], (700, 512), Bits("key"), device))
    return zlib.crc32(torch.cat([t.cpu().view(torch.uint8).flatten() for t in tensors]).numpy())


def test_a_spliced_tensor_has_the_bits_that_it_always_has():
    assert checksum() == 1111069266


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_splices_the_same_bits():
    assert checksum(torch.device("cuda")) == checksum()


@pytest.mark.parametrize("pattern", ["normal", "scales", "outlier"])
def test_no_offset_of_rows_lands_on_the_same_values(pattern):
    rows = as_integers(drawn(pattern, (2100, 4096))).long() @ torch.arange(4096)
    assert max((rows[shift:] == rows[:-shift]).float().mean() for shift in range(1, 2000)) < 0.1


def test_no_offset_within_the_tensor_lands_on_the_same_values():
    flat = drawn("normal", (256, 4096)).flatten()
    for shift in (1, 4093, 4096, 1 << 16, 1 << 19):
        assert (flat[shift:] == flat[:-shift]).float().mean() < 0.02


@pytest.mark.parametrize("pattern", PATTERNS)
def test_every_pattern_can_be_spliced(pattern):
    values = drawn(pattern, (3, 700, 130), FP8)
    assert (values.shape, values.dtype) == ((3, 700, 130), FORMATS[FP8].dtype)


@pytest.mark.parametrize("length", [1, 2, 7, 203, 7168])
def test_edges_lead_with_the_ends_and_visit_every_position(length):
    order = edges(length, length + 1, Bits("key")).tolist()
    assert order[:2] == [length - 1, 0]
    assert sorted(order[:length]) == list(range(length))


def test_a_few_rows_reach_both_sides_of_the_usual_cuts():
    found = set(edges(5125, 96, Bits("key"), span=1025).tolist())
    cuts = (5120, 4096, 1024, 128, 8, 1025, 2563, 2688, 1709)
    assert {place for cut in cuts for place in (cut - 1, cut)} <= found


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", FP8])
@pytest.mark.parametrize("width", [8, 203, 53248])
def test_a_spike_decides_its_row(dtype, width):
    values = fill("spike", Draw("key", (5, width), 16, FORMATS[dtype], 0, 1), True).float().abs()
    assert (values.amax(1) > 0.85 * values.sum(1)).all()
    assert values.argmax(1)[:2].tolist() == [width - 1, 0]


def test_spliced_peaks_do_not_repeat():
    assert len(drawn("spike", (512, 512)).argmax(1).unique()) == 512
