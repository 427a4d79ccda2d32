import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from bench.host.bundles.bisection import narrow
from bench.model.cases import Case, Sample
from bench.model.errors import BenchError
from bench.planning.changes import mended
from bench.repro import tensors
from bench.repro.rules import PROBED_SIZES, rule_for
from bench.repro.shrink import Shrinker

ELABORATE = Sample((12, 9, 203), {"dim": 1}, "cancel", layouts={"x": "padded"}, sequence="burst")


@given(st.integers(1, 4), st.integers(1, 200), st.booleans())
def test_shrinking_keeps_what_matters_and_nothing_else(ranks, width, needs_view):
    def fails(runs, _):
        sample = runs[-1][0].sample
        in_view = bool(sample.layouts) or not needs_view
        return runs[-1][0].world_size >= ranks and sample.shape[-1] >= width and in_view

    start = Case("reduce_scatter", "mine", "float16", "graph", 4, ELABORATE)
    shrinker = Shrinker([(start, 0)], fails, mended, 60, usual={})
    shrinker.shrink()
    ((case, _),) = shrinker.trail[-1]
    assert (case.mode, case.world_size, case.sample.values) == ("eager", ranks, "normal")
    assert case.sample.shape == (1, ranks, width)
    assert ("only with x being a padded view" in shrinker.needs()) == needs_view


@given(st.sets(st.integers(0, 39), min_size=1, max_size=3))
def test_only_the_earlier_cases_that_matter_are_kept(needed):
    case = Case("all_reduce", "mine", "float16", "eager", 1, Sample((1,)))
    runs = [(case, seed) for seed in range(41)]
    shrinker = Shrinker(
        runs, lambda runs, _: needed <= {seed for _, seed in runs}, mended, 60, usual={}
    )
    shrinker.shrink()
    assert [seed for _, seed in shrinker.trail[-1]] == [*sorted(needed), 40]


@given(st.sampled_from([256, 1024, 4096]), st.sampled_from([4, 8, 16, 64]))
def test_a_tail_bug_of_large_inputs_is_told_with_both_its_conditions(limit, vector):
    def fails(runs, _):
        width = runs[-1][0].sample.shape[-1]
        return width > limit and width % vector != 0

    start = Case("all_reduce", "mine", "float16", "eager", 1, Sample((3, 8191)))
    shrinker = Shrinker([(start, 0)], fails, mended, 60, usual={})
    shrinker.shrink()
    assert shrinker.needs() == [
        f"only when the length is at least {limit + 1} and not a multiple of {vector}"
    ]


def test_an_axis_of_a_matmul_is_named_and_no_rule_is_guessed_once_the_time_is_over():
    def fails(runs, _):
        return runs[-1][0].sample.shape[1] % 8 != 0

    runs = [(Case("matmul", "mine", "float16", "eager", 1, Sample((3, 20, 5))), 0)]
    assert Shrinker(runs, fails, mended, 60, usual={}).needs() == [
        "only when the length of axis 1 (depth) is not a multiple of 8"
    ]

    def fails_until_the_time_is_over(runs, _):
        if runs[-1][0].sample.shape[1] == 8:
            hurried._deadline = 0
        return fails(runs, _)

    hurried = Shrinker(runs, fails_until_the_time_is_over, mended, 60, usual={})
    assert hurried.needs() == []


def test_rules():
    def rule(fails):
        return rule_for({size: fails(size) for size in PROBED_SIZES})

    assert rule(lambda size: size % 8 != 0) == "is not a multiple of 8"
    assert rule(lambda size: size > 32) == "is at least 33"
    assert rule(lambda size: size % 8 == 1) == "leaves 1 when divided by 8"
    assert rule(lambda size: size % 2 == 0 != size % 32) == "is a multiple of 2 and not of 32"
    assert rule(lambda size: size in (3, 64)) is None
    assert rule(lambda size: True) is None


@given(st.integers(2, 30), st.data())
def test_bisection_finds_the_boundary_around_images_that_cannot_run(count, data):
    first_bad = data.draw(st.integers(0, count))
    broken = data.draw(st.sets(st.integers(0, count - 1)))
    good = [n for n in range(first_bad) if n not in broken]
    bad = [n for n in range(first_bad, count) if n not in broken]
    try:
        found = narrow(count, lambda n: None if n in broken else n >= first_bad)
    except BenchError:
        found = None
    assert found == ((good[-1], bad[0]) if good and bad else None)


@given(st.lists(st.integers(0, 4), max_size=3), st.sampled_from([torch.bfloat16, torch.int32]))
def test_tensors_come_back_as_they_were_stored(shape, dtype):
    stored = {"a/b": (torch.rand(shape) * 100).to(dtype), "view": torch.rand(3, 4).t()}
    loaded = tensors.load(tensors.dump(stored))
    assert loaded.keys() == stored.keys()
    assert all(torch.equal(loaded[name], stored[name]) for name in stored)


@given(st.lists(st.integers(0, 4), max_size=3))
def test_the_safetensors_library_reads_our_files_and_we_read_its(shape):
    dtypes = (torch.bool, torch.float8_e4m3fn, torch.bfloat16, torch.float64, torch.int32)
    stored = {f"call/{dtype}": (torch.rand(shape) * 3).to(dtype) for dtype in dtypes}
    theirs = dict(safetensors.deserialize(tensors.dump(stored)))
    ours = tensors.load(safetensors.torch.save(stored))
    assert theirs.keys() == ours.keys() == stored.keys()
    assert theirs == dict(safetensors.deserialize(safetensors.torch.save(stored)))
    for name, tensor in stored.items():
        assert ours[name].dtype == tensor.dtype
        assert torch.equal(ours[name].double(), tensor.double())
