"""An id says all there is to a case."""

import json
from dataclasses import dataclass, replace

from hypothesis import given
from hypothesis import strategies as st

from bench.model.cases import SPLITS, Case, Sample
from bench.model.ids import parse_id

NAMES = ("k", "k2", "dim", "first", "tiled", "n_groups", "e")
SCALARS = st.one_of(
    st.integers(-(1 << 70), 1 << 70),
    st.floats(allow_nan=False),
    st.none(),
    st.sampled_from(["causal", "128", "1e", "None", "inf", "a-b/c,d=e.f %41", ""]),
    st.text(max_size=4),
)
SAMPLES = st.builds(
    Sample,
    shape=st.lists(st.integers(0, 1 << 33), min_size=1, max_size=4).map(tuple),
    params=st.dictionaries(
        st.sampled_from(NAMES[1:]), SCALARS | st.lists(SCALARS, max_size=3).map(tuple), max_size=3
    ),
    values=st.sampled_from(["normal", "ties"]),
    aim=st.sampled_from(["", "gate"]),
    layouts=st.dictionaries(st.sampled_from(["x", "b2"]), st.sampled_from(["sliced", "far"])),
    tiled=st.booleans(),
    split=st.sampled_from(["", *SPLITS]),
    sequence=st.sampled_from(["", "burst"]),
)


@given(SAMPLES, st.integers(0, 300))
def test_an_id_and_the_stored_form_both_give_the_case_back(sample, calls):
    sample = sample if "first" in sample.params else replace(sample, calls=calls)
    case = Case("op", "mine.v-2", "float16", "compile-dynamic", 4, sample)
    assert parse_id(case.id, sample.params) == case
    assert Case.from_json(json.loads(json.dumps(case.to_json()))) == case
    assert not set(case.id) & set(" \n'\"*$()[]")


def test_a_new_field_with_a_default_renames_nothing():
    from bench.planning.covering import Probe

    @dataclass(frozen=True)
    class Later(Sample):
        stream: str = ""

    now, later = (kind((3, 5), {"k": 2}, "ties") for kind in (Sample, Later))
    sizes = [(dtypes, [1, 2, 3, 4]) for dtypes in (["float16", "bfloat16", "float32"], ["float16"])]
    assert later.name == now.name
    assert [Probe(later).cells(*each) for each in sizes] == [
        Probe(now).cells(*each) for each in sizes
    ]
