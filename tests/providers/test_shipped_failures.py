"""The known failures that ship in bench/known/."""

import re
from collections import defaultdict
from fnmatch import fnmatch
from functools import cache

import pytest

from bench import registry
from bench.host.known.file import load_shipped
from bench.model.job import Job
from bench.ops import OPS
from bench.planning.sources import source_of

ENTRIES = load_shipped("any")
registry.load()


@cache
def source(*dtypes):
    return source_of(Job(suite="full", platform="cuda", dtypes=list(dtypes)), "full")


def ids(provider, sizes, *dtypes):
    """Those of `full`, made only as far as they are read."""
    cases = source(*dtypes)(provider, sizes if OPS[provider.op].distributed else [1])
    return (case.id for case in cases)


def providers_of(entry):
    op, name = entry.case.split("/")[:2]
    return [p for p in registry.PROVIDERS.values() if p.op == op and fnmatch(p.name, name)]


def candidates(entry):
    for selection in (([1, 2], "bfloat16"), ([1, 2],), ([2, 4, 8],)):
        for provider in providers_of(entry):
            yield from ids(provider, *selection)


@pytest.mark.slow
def test_each_entry_selects_a_case():
    assert not [(e.case, e.when) for e in ENTRIES if not any(map(e.selects, candidates(e)))]


def test_each_entry_lapses_with_a_later_release():
    assert ENTRIES
    assert all(any("<" in span for span in entry.versions.values()) for entry in ENTRIES)


@pytest.mark.slow
def test_most_bfloat16_cases_of_each_provider_can_still_show_a_wrong_value():
    blind = defaultdict(list)
    for entry in ENTRIES:
        if "wrong-value" in entry.kinds and not (entry.max_error or entry.message):
            for provider in providers_of(entry):
                blind[provider.op, provider.name].append(entry)
    assert blind
    for key, entries in blind.items():
        served = set(ids(registry.PROVIDERS[key], [1, 2], "bfloat16"))
        hidden = [case_id for case_id in served if any(e.selects(case_id) for e in entries)]
        assert not hidden or len(hidden) < len(served) / 2, key


def test_each_case_that_the_findings_name_is_known(root):
    pages = [root / "docs/findings.md", *(root / "docs/findings").iterdir()]
    text = "".join(page.read_text() for page in pages)
    named = re.findall(r"`(\w+/[\w.]+/\w+/[\w-]+/tp\d/\S+)`", text)
    assert len(named) > 20
    assert [case_id for case_id in named if not any(e.selects(case_id) for e in ENTRIES)] == []
