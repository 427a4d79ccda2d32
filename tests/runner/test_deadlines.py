"""Who is called hung, and when. No time passes in these tests."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.runner.launch.protocol import Work
from bench.runner.messages import Phase
from bench.runner.supervisor.deadlines import Deadlines
from bench.runner.supervisor.hangs import Hang, allowance, is_given_up, seconds_lost


def hangs_at(phase, work=Work.NONE, until=float("inf"), limits=None, pause=0):
    """When a silent rank, seen at `work` for `until` seconds, is called hung."""
    deadlines, now = Deadlines(1, Phase.CASE, limits or allowance(None), 0), 0
    deadlines.begin(0, phase)
    while deadlines.until_hung > 0:
        now += pause if now == 5 and pause else 0.5
        deadlines.advance(now)
        deadlines.saw(work if now <= until else Work.NONE)
    return now


@pytest.mark.parametrize(
    ("phase", "work", "seconds"),
    [
        (Phase.CASE, Work.NONE, 30),
        (Phase.CASE, Work.CALLER, 30),
        (Phase.CASE, Work.BACKGROUND, 30),
        (Phase.CASE, Work.STOPPED, 75),
        (Phase.CASE, Work.COMPILER, 1800),
        (Phase.FIRST_CALL, Work.CALLER, 45),
        (Phase.FIRST_CALL, Work.BACKGROUND, 75),
        (Phase.FIRST_CALL, Work.LOCKED_OUT, 900),
        (Phase.COMPILATION, Work.NONE, 45),
        (Phase.COMPILATION, Work.CALLER, 300),
        (Phase.SETUP, Work.NONE, 90),
    ],
)
def test_the_deadline_depends_on_what_the_rank_is_seen_to_do(phase, work, seconds):
    assert hangs_at(phase, work) == seconds


def test_a_compilers_result_may_be_noticed_late():
    assert hangs_at(Phase.FIRST_CALL, Work.COMPILER, until=200) == 210


@given(st.integers(2, 10_000))
def test_a_pause_is_not_counted(pause):
    assert hangs_at(Phase.CASE, pause=pause) == pytest.approx(30 + pause, abs=1.5)


@pytest.mark.parametrize(("timeout", "left"), [(None, 30), (30, 29)])
def test_a_long_burst_starts_the_clock_anew_unless_a_timeout_was_given(timeout, left):
    deadlines = Deadlines(1, Phase.CASE, allowance(timeout), 0)
    deadlines.advance(1)
    deadlines.begin(0, Phase.NEXT_CALLS)
    assert deadlines.until_hung == left


def test_ranks_wait_for_the_one_with_the_latest_deadline_unless_the_case_is_lost():
    deadlines = Deadlines(3, Phase.CASE, allowance(None), 0)
    deadlines.begin(1, Phase.FIRST_CALL)
    assert deadlines.until_hung == 45
    deadlines.answered(1, grace=1)
    assert (deadlines.until_hung, deadlines.until_lost) == (30, 1)


@given(
    st.sampled_from([None, 1, 2, 10, 20]),
    st.sampled_from([Phase.CASE, Phase.FIRST_CALL]),
    st.sampled_from([Work.NONE, Work.CALLER, Work.BACKGROUND, Work.STOPPED]),
    st.integers(1, 5),
)
def test_a_provider_that_always_hangs_is_given_up_on_in_two_minutes(timeout, phase, work, lanes):
    hangs, now = [], 0
    while not is_given_up(timeout, hangs):
        op = f"op{len(hangs)}"
        began, now = now, now + hangs_at(phase, work, limits=allowance(timeout, op, hangs)) + 0.5
        hangs += [Hang(op, began, now)] * lanes
    assert seconds_lost(hangs) == now < 120


@pytest.mark.parametrize("timeout", [None, 2])
def test_a_slow_first_call_passes_after_a_hang(timeout):
    first = allowance(timeout).first_call
    hangs = [Hang("op", 0, first + 1), Hang("op", 0.5, first + 1)]
    assert not is_given_up(timeout, hangs)
    assert allowance(timeout, "op", hangs).first_call > 12


def test_a_timeout_holds_for_first_calls_too_once_they_keep_hanging():
    hangs = [Hang("op", 0, 14), Hang("op", 15, 29)]
    assert (allowance(2).first_call, allowance(2, "op", hangs).first_call) == (14, 2)
