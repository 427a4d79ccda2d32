"""How the outcomes of a case's ranks become one."""

from bench.model.cases import Case, Sample
from bench.model.results import Kind, Violation
from bench.runner.outcomes import Outcome, to_result
from bench.runner.supervisor.merging import merge, with_details

CASE = Case("all_reduce", "mine", "float16", "eager", 2, Sample((8,)))


def merged(*outcomes):
    return to_result(CASE, 0, merge(CASE, dict(enumerate(outcomes))))


def right(**fields):
    return Outcome("passed", **{"calls": 1, "elements": 8, "judged": 8} | fields)


def failed(violation, **fields):
    return Outcome("failed", violation.kind, "wrong", violations=[violation], calls=1, **fields)


def test_judged_counts_the_elements_of_all_ranks():
    assert (merged(right(), right(judged=0)).status, merged(right(), right(judged=0)).judged) == (
        "passed",
        0.5,
    )
    assert merged(right(judged=0), right(judged=0)).kind == Kind.UNJUDGED


def test_the_worst_figures_of_any_rank_count():
    slight = Violation(Kind.WRONG_VALUE, "slight", "output", 0.01, False, 0.5)
    gross = Violation(Kind.WRONG_VALUE, "gross", "output", 7.0, True, 0.1)
    (found,) = merged(failed(slight, digest=1), failed(gross, digest=2)).violations
    assert (found.error, found.nonfinite, found.wrong_share) == (7.0, True, 0.5)


def test_ranks_that_differ_are_told_beside_another_violation():
    modified = failed(Violation(Kind.INPUT_MODIFIED, "changed x"), digest=1)
    assert merged(modified, right(digest=2)).kinds == [Kind.INPUT_MODIFIED, Kind.RANKS_DISAGREE]
    assert merged(right(digest=1), right(digest=1)).status == "passed"


def test_a_rank_that_only_lost_its_peer_adds_no_violation():
    peer = Outcome("error", Kind.EXCEPTION, "RuntimeError: Connection closed by peer")
    result = merged(peer, Outcome("error", Kind.CRASH, "was killed by SIGSEGV"))
    assert result.kinds == [Kind.CRASH]
    assert result.message.startswith("rank 1: was killed")


def test_a_wrong_value_is_kept_when_another_rank_raises():
    wrong = failed(Violation(Kind.WRONG_VALUE, "wrong", "output"))
    result = merged(wrong, Outcome("error", Kind.EXCEPTION, "ValueError"))
    assert result.kinds == [Kind.EXCEPTION, Kind.WRONG_VALUE]


def test_a_refusal_is_a_skip_only_if_all_ranks_refuse():
    refusal = Outcome("skipped", Kind.UNSUPPORTED, "too wide", refused=True)
    assert merged(refusal, refusal).status == "skipped"
    for other in (right(), Outcome("error", Kind.HANG, "timed out", waiting=True)):
        assert merged(refusal, other).kinds == [Kind.REFUSAL_MISMATCH]


def test_ranks_are_replaced_unless_all_made_the_same_calls():
    assert merge(CASE, {0: right(), 1: right()}).healthy
    assert not merge(CASE, {0: right(), 1: right(calls=2)}).healthy
    assert not merge(CASE, {0: Outcome("error", Kind.EXCEPTION)}).healthy


def test_the_same_output_is_shown_once():
    outcome = with_details(Outcome("failed", message="red"), {0: "a", 1: "a\n", 2: "", 3: "b"})
    assert outcome.message == "red\n--- rank 0 ---\na\n--- rank 3 ---\nb"
