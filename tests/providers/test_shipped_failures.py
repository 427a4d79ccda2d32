"""The known failures that ship in bench/known/."""

import re
from collections import defaultdict

import pytest

from bench import registry
from bench.host.known.file import load_shipped
from bench.model.job import Job
from bench.planning.plan import make_plan

ENTRIES = load_shipped("any")


@pytest.fixture(scope="module")
def full():
    """The ids of `full` on two GPUs and on eight, by op and provider."""
    registry.load()
    ids = defaultdict(set)
    for sizes, dtypes in (([1, 2], ["bfloat16"]), ([1, 2], []), ([2, 4, 8], [])):
        job = Job(suite="full", platform="cuda", offered_world_sizes=sizes, dtypes=dtypes)
        for case in make_plan(job, 8, lambda provider: None).cases:
            ids[case.op, case.provider].add(case.id)
    return ids


def candidates(entry, full):
    op, provider = entry.case.split("/")[:2]
    named = (ids for key, ids in full.items() if key[0] == op and answers(key[1], provider))
    return [case_id for ids in named for case_id in ids]


def answers(name, pattern):
    return name.startswith(pattern[:-1]) if pattern.endswith("*") else name == pattern


def test_each_entry_selects_a_case(full):
    idle = [(e.case, e.when) for e in ENTRIES if not any(map(e.selects, candidates(e, full)))]
    assert not idle


def test_each_entry_lapses_with_a_later_release():
    assert ENTRIES
    assert all(any("<" in span for span in entry.versions.values()) for entry in ENTRIES)


def test_most_bfloat16_cases_of_each_provider_can_still_show_a_wrong_value(full):
    blind = [e for e in ENTRIES if "wrong-value" in e.kinds and not (e.max_error or e.message)]
    for (op, provider), ids in full.items():
        own = [e for e in blind if e.case.startswith(f"{op}/{provider.partition('.')[0]}")]
        served = [case_id for case_id in ids if "/bfloat16/" in case_id]
        hidden = [case_id for case_id in served if any(e.selects(case_id) for e in own)]
        assert len(hidden) < len(served) / 2, (op, provider)


def test_each_case_that_the_findings_name_is_known(root):
    named = re.findall(
        r"`(\w+/[\w.]+/\w+/[\w-]+/tp\d/\S+)`", (root / "docs/findings.md").read_text()
    )
    assert len(named) > 20
    assert [case_id for case_id in named if not any(e.selects(case_id) for e in ENTRIES)] == []
