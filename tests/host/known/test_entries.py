import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.host.known.entries import KnownFailure, KnownFailures
from bench.host.known.file import load_known
from bench.host.known.traits import wildcard
from bench.model.errors import UsageError
from bench.model.results import INFRASTRUCTURE_KINDS, Result, Violation


@pytest.mark.slow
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
        ("{case: a/b/*, kind: wrong-values, reason: x}", "did you mean 'wrong-value'"),
        ("{case: a/b/*, kind: stopped-early, reason: x}", "cannot be expected"),
        ("{case: a/b/*, kind: hang, reason: x, when: {width: odd}}", "is not a condition"),
        ("{case: a/b/*, kind: hang, reason: x, when: {widht: 3}}", "did you mean 'width'"),
        ("{case: a/b/*, kind: hang, reason: x, versions: {vllm: new}}", "is not a version"),
    ],
)
def test_a_bad_entry_is_refused_with_its_line(bench, entry, message):
    with pytest.raises(UsageError, match=f"known.yaml:2: .*{message}"):
        load_known([bench.write("known.yaml", f"known_failures:\n- {entry}")], "cpu")


@pytest.fixture
def judge(bench):
    """Holds a result to entries that are typed as in a file. Gives its status and the notes."""

    def status(entries, violations, name="7x75-normal", packages=None, **more):
        lines = [f"- {{case: a/b/*, reason: why, {entry}}}" for entry in entries]
        path = bench.write("known.yaml", "\n".join(["known_failures:", *lines]))
        known = KnownFailures(load_known([path], "cpu"), "2027-01-01", packages or {}, "gfx942")
        fields = {"kind": violations[0].kind, "violations": violations} if violations else {}
        case_id, state = f"a/b/float16/eager/tp2/{name}", "failed" if violations else "passed"
        result = Result(case_id, "a", "b", "float16", "eager", 2, 0, state, **fields, **more)
        known.apply(result)
        status.notes = " ".join(known.review([result], whole=True))
        return result.status

    return status


def wrong(error=0.004, wrong_share=0.1, output="q", **more):
    return Violation("wrong-value", "off", output, error, wrong_share=wrong_share, **more)


MODIFIED, VALUE = Violation("input-modified", "changed x"), "kind: wrong-value"


@pytest.mark.parametrize(
    ("entries", "violations", "excused"),
    [
        (["kind: input-modified"], [MODIFIED, wrong()], False),
        ([VALUE], [wrong(), MODIFIED], False),
        (["kind: input-modified", VALUE], [MODIFIED, wrong()], True),
        (["kind: [input-modified, wrong-value]"], [MODIFIED, wrong()], True),
        ([VALUE], [wrong(nonfinite=True)], False),
        ([f"{VALUE}, nonfinite: true"], [wrong(None, nonfinite=True)], True),
        ([f"{VALUE}, max_error: 1e-2"], [wrong()], True),
        ([f"{VALUE}, max_error: 0.01"], [wrong(0.011)], False),
        ([f"{VALUE}, max_error: 0.01"], [wrong(None, None)], False),
        ([f"{VALUE}, max_wrong: 0.2"], [wrong(wrong_share=0.9)], False),
        ([f"{VALUE}, output: q"], [wrong(), wrong(output="scales")], False),
        (
            ["kind: input-modified, message: changed x"],
            [MODIFIED, Violation(MODIFIED.kind, "w")],
            False,
        ),
        ([f"{VALUE}, arch: gfx94*"], [wrong()], True),
        ([f"{VALUE}, arch: gfx950"], [wrong()], False),
        (["kind: hang"], [Violation("hang", ""), Violation("given-up", "")], False),
    ],
)
def test_every_violation_must_be_described_and_no_grosser(judge, entries, violations, excused):
    assert (judge(entries, violations) == "xfailed") == excused


@pytest.mark.parametrize(
    ("when", "selected", "passed_over"),
    [
        ("rows: 0", "3x0x128-normal", "3x1x128-normal"),
        ("width: not a multiple of 8", "8x5125-normal-eps1e-05", "7x768-normal-eps1e-05"),
        ("width: at least 9 and at most 16", "2x16-normal", "2x17-normal"),
        ("width: [1, a multiple of 64]", "5x128-normal", "5x96-normal"),
        ("axis: {1: not a power of two}", "4x3x8-normal", "3x4x8-normal"),
        ("layout: sliced", "7x75-normal-dim-1-x.sliced", "7x75-large.sliced-x.padded"),
        ("layout: x.*", "7x75-normal-x.offset-again", "7x75-normal-gate.offset"),
        ("layout: dense", "7x75-large.gate-eps0.01", "7x75-normal-x.offset"),
        ("values: [zeros, blank]", "7x75-zeros.gate", "7x75-normal"),
        ("elements: at least 2147483648", "524416x4096-scales-tiled", "524287x4096-scales-tiled"),
        ("axes: 3, axis: {-2: 1}", "12x1x128-normal", "1x128-normal"),
        ("param: {dim: [-1, 2]}", "6x4x8-normal-dim-1-halves", "6x4x8-normal-dim1"),
        ("param: {eps: at most 1e-6}", "8-normal-n_groups2-eps1e-12", "8-normal-eps0.01"),
    ],
)
def test_an_entry_selects_by_trait(judge, when, selected, passed_over):
    entry = f"{VALUE}, when: {{dtype: fp16, mode: eager, world_size: at least 2, {when}}}"
    assert [judge([entry], [wrong()], n) for n in (selected, passed_over)] == ["xfailed", "failed"]


def test_an_entry_holds_for_its_versions_and_a_release_that_mends_it_is_reported(judge):
    entries = [f"{VALUE}, versions: {{amd_aiter: '>=0.1.20,<0.2'}}"]
    assert judge(entries, [wrong()], packages={"amd-aiter": "0.1.26.dev3+rocm72"}) == "xfailed"
    assert judge(entries, [wrong()], packages={"amd-aiter": "0.2.1"}) == "failed"
    assert "and this run has 0.2.1, so it leaves 1 of 1 red" in judge.notes
    assert judge(entries, [wrong()]) == "failed"
    assert judge(entries, [], packages={"amd-aiter": "0.2.1"}) == "passed"
    assert "now passes in 1 of 1, with amd-aiter 0.2.1" in judge.notes


def test_a_pattern_with_a_parameter_as_format_1_spelled_it_still_matches():
    entry = KnownFailure("a/b/*-alpha0.333333", ["hang"], "why")
    assert entry.selects(f"a/b/float16/eager/tp1/8-normal-alpha{1 / 3}")


KINDS = st.sampled_from(["hang", "crash", *sorted(INFRASTRUCTURE_KINDS)])


@given(KINDS, KINDS, st.dates(), st.dates(), st.sampled_from(["error", "passed", "skipped"]))
def test_an_entry_excuses_exactly_what_it_describes(expected, kind, expires, today, status):
    result = Result("a/b/c", "a", "b", "float16", "eager", 1, 0, status, kind=kind)
    entry = KnownFailure("a/b/*", [expected], "why", expires=expires.isoformat())
    KnownFailures([entry], today.isoformat()).apply(result)
    applies = status == "error" and kind == expected in ("hang", "crash") and today <= expires
    assert result.status == ("xfailed" if applies else status)


@given(st.text("ab[]!-.\\/"), st.text("ab[]!-.\\/"))
def test_a_pattern_without_wildcards_matches_only_itself(pattern, text):
    assert wildcard(pattern).match(pattern)
    assert bool(wildcard(pattern).match(text)) == (pattern == text)


def test_a_shipped_finding_passes_only_if_none_of_its_entries_excused_anything():
    def remarks(*statuses):
        ids = [f"op/lib/float16/eager/tp1/8-{values}" for values in ("blank", "constant")]
        entries = [KnownFailure(case, ["crash"], "zero rows", shipped=True) for case in ids]
        results = [
            Result(case, "op", "lib", "float16", "eager", 1, 0, status)
            for case, status in zip(ids, statuses, strict=True)
        ]
        return KnownFailures(entries, "2027-01-01").review(results, whole=True)

    assert not remarks("xfailed", "passed")
    assert all("now passes" in remark for remark in remarks("passed", "passed"))
    assert remarks("passed", "passed")


def test_a_shipped_entry_is_silent_where_its_conditions_do_not_hold():
    case, versions = "op/lib/float16/eager/tp1/8-blank", {"lib": "<2", "torch": "<2.14"}
    entry = KnownFailure(case, ["crash"], "zero rows", versions=versions, shipped=True)
    passed = [Result(case, "op", "lib", "float16", "eager", 1, 0, "passed")]
    for torch, remarks in (("2.13", 1), ("2.14", 0)):
        known = KnownFailures([entry], "2027-01-01", {"lib": "2", "torch": torch})
        assert len(known.review(passed, whole=True)) == remarks


def test_a_limit_that_was_left_empty_is_refused(tmp_path):
    path = tmp_path / "known.yaml"
    path.write_text(
        "known_failures:\n- case: op/lib/*\n  kind: wrong-value\n  reason: LAB-1\n  max_error:\n"
    )
    with pytest.raises(UsageError, match=r"known.yaml:5: .*`max_error` has no value"):
        load_known([path], "local")


def test_an_exception_that_was_caught_is_not_the_one_that_was_raised():
    case, old = "op/lib/float16/eager/tp1/8-blank", "NotImplementedError: odd width"
    known = KnownFailures([KnownFailure(case, ["exception"], "LAB-1", old)], "2027-01-01")
    for raised, status in ((old, "xfailed"), ("RuntimeError: illegal memory access", "error")):
        axes = ("op", "lib", "float16", "eager", 1, 0)
        result = Result(case, *axes, "error", kind="exception", message=f"{raised}\n{old}")
        known.apply(result)
        assert result.status == status
