import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench import registry
from bench.host.known import Known, KnownFailures, wildcard
from bench.host.known_file import load_known
from bench.host.matrix import load_matrix
from bench.model.errors import UsageError
from bench.model.job import Job
from bench.model.results import INFRASTRUCTURE_KINDS, Result
from bench.suites import preview


def test_only_the_described_failure_is_excused_and_stale_entries_are_reported(bench, check_junit):
    plugin = bench.plugin(
        """
        for name in ("expected", "expired"):
            provider("all_reduce", name=name)(lambda x, group: x + 1)
        provider("all_reduce", name="changed")(lambda x, group: 1 / 0)
        provider("all_reduce", name="mended")(lambda x, group: x)
        """
    )
    entries = [
        {"case": f"all_reduce/{name}/*", "kind": "wrong-value", "reason": f"LAB-{number}"}
        for number, name in enumerate(("expected", "expired", "changed", "mended", "gone"))
    ]
    entries[0]["expires"], entries[1]["expires"] = "2999-01-01", "2020-01-01"
    known = bench.write("known.yaml", json.dumps({"known_failures": entries}))
    options = ("--plugin", plugin, "--known-failures", known)
    outcome = bench.run(*options, "-k", "float32/eager/tp1/8-", "--op", "all_reduce")
    statuses = {result["provider"]: result["status"] for result in outcome.results()}
    assert statuses == {
        "torch": "passed",
        "expected": "xfailed",
        "expired": "failed",
        "changed": "error",
        "mended": "passed",
    }
    for remark in (
        "(LAB-1) expired on 2020-01-01",
        "(LAB-2) now fails differently",
        "(LAB-3) now passes in 1 of 1: remove it",
        "(LAB-4) matches nothing",
    ):
        assert remark in outcome.text
        assert remark in (outcome.out / "report.html").read_text()
    assert "LAB-0" not in outcome.text
    check_junit(outcome.out)
    assert bench.run(*options, "-k", "expected/float32/eager/tp1/8-").code == 0


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{case: '*', kind: hang, reason: x}", "is not narrow"),
        ("{case: all_reduce/*/*, kind: hang, reason: x}", "is not narrow"),
        ("{case: a/b/*, reason: x}", "'kind' is missing"),
        ("{case: a/b/*, kind: hang, reason: ' '}", "is not a reason"),
        ("{case: a/b/*, kind: start-up, reason: x}", "cannot be expected"),
        ("{case: a/b/*, kind: hang, reason: x, expires: 01/02/2027}", "is not a date"),
    ],
)
def test_a_bad_entry_is_refused_with_its_line(bench, entry, message):
    with pytest.raises(UsageError, match=f"known.yaml:2: .*{message}"):
        load_known([bench.write("known.yaml", f"known_failures:\n- {entry}")], "cpu")


def test_the_shipped_entries_name_real_cases_of_their_own_target(root):
    registry.load()
    paths = load_matrix(root / "matrix.yaml").target("xla-cpu").known_failures
    cases = [case.id for case in preview(Job(suite="full", platform="xla-cpu")).cases]
    entries = load_known(paths, "xla-cpu")
    assert entries
    assert all(any(map(entry.pattern.match, cases)) for entry in entries)
    assert load_known(paths, "cpu") == []


KINDS = st.sampled_from(["hang", "crash", *sorted(INFRASTRUCTURE_KINDS)])


@given(KINDS, KINDS, st.dates(), st.dates(), st.sampled_from(["error", "passed", "skipped"]))
def test_an_entry_excuses_exactly_what_it_describes(expected, kind, expires, today, status):
    result = Result("a/b/c", "a", "b", "float16", "eager", 1, 0, status, kind=kind)
    entry = Known("a/b/*", expected, "why", expires=expires.isoformat())
    KnownFailures([entry], today.isoformat()).excuse(result)
    applies = status == "error" and kind == expected in ("hang", "crash") and today <= expires
    assert result.status == ("xfailed" if applies else status)


@given(st.text("ab[]!-.\\/"), st.text("ab[]!-.\\/"))
def test_a_pattern_without_wildcards_matches_only_itself(pattern, text):
    assert wildcard(pattern).match(pattern)
    assert bool(wildcard(pattern).match(text)) == (pattern == text)
