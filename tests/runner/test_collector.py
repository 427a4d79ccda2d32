"""Collecting the outcomes of a case, from scripted ranks. No process starts and no time passes."""

import pytest

from bench.model.cases import Case, Sample
from bench.model.results import Kind
from bench.runner.launch.protocol import Death, Work
from bench.runner.messages import Phase
from bench.runner.outcomes import Outcome
from bench.runner.supervisor.collector import Collector
from bench.runner.supervisor.hangs import allowance

CASE = Case("all_reduce", "mine", "float16", "eager", 2, Sample((8,)))
RIGHT = Outcome("passed", calls=1, elements=8, judged=8, resident_bytes=1 << 30)
IN_KERNEL = '  File "/lab/mine.py", line 7 in spin\n'
IN_COLLECTIVE = '  File "/lib/torch/distributed/distributed_c10d.py", line 9 in all_reduce\n'
IN_LOCK = '  File "/lib/filelock/_api.py", line 3 in acquire\n'


class ScriptedRanks:
    """Each rank's script is a list of (time, message). Waiting moves the clock."""

    def __init__(self, *scripts, stacks=("", ""), working=Work.NONE, out_of_memory=False):
        self.now, self._scripts, self._stacks = 0.0, scripts, stacks
        self._working, self._out_of_memory = working, out_of_memory

    def receive(self, ranks, seconds):
        due = {rank: self._scripts[rank][0][0] for rank in ranks if self._scripts[rank]}
        self.now = max(self.now, min([self.now + seconds, *due.values()]))
        return {rank: self._scripts[rank].pop(0)[1] for rank in due if due[rank] <= self.now}

    def stacks(self, ranks):
        return {rank: self._stacks[rank] for rank in ranks}

    def logs(self):
        return ["printed by 0", "printed by 1"]

    def work(self, interval):
        return self._working

    def ran_out_of_memory(self):
        return self._out_of_memory


def collect(ranks):
    return Collector(ranks, lambda: ranks.now).collect(CASE, Phase.CASE, allowance(None))


def test_a_case_passes_when_its_last_rank_does():
    ranks = ScriptedRanks([(1, RIGHT)], [(29, RIGHT)])
    outcome = collect(ranks)
    assert (outcome.status, outcome.healthy, outcome.message, ranks.now) == ("passed", True, "", 29)


def test_the_rank_that_hung_is_named_before_the_one_that_waits_for_it():
    ranks = ScriptedRanks([], [], stacks=(IN_COLLECTIVE, IN_KERNEL))
    outcome = collect(ranks)
    assert (outcome.kind, outcome.healthy, outcome.timed_out) == (Kind.HANG, False, True)
    assert outcome.message.startswith(
        "rank 1: hung, and timed out after 30 s (case deadline) at mine.py:7 in spin\n"
        "rank 0: timed out waiting"
    )
    assert "--- rank 1 ---\nprinted by 1" in outcome.message


def test_a_phase_has_its_own_deadline_from_when_it_began():
    ranks = ScriptedRanks([(20, Phase.FIRST_CALL)], [(1, RIGHT)])
    assert "after 45 s (first call deadline)" in collect(ranks).message
    assert ranks.now == 65


@pytest.mark.parametrize(
    ("message", "kind", "grace"),
    [
        (Death("was killed by SIGSEGV"), Kind.CRASH, 0.1),
        (Outcome("error", Kind.EXCEPTION, "ValueError"), Kind.EXCEPTION, 1),
    ],
)
def test_nobody_waits_long_for_the_peers_of_a_rank_that_is_lost(message, kind, grace):
    ranks = ScriptedRanks([], [(2, message)])
    outcome = collect(ranks)
    assert ([each.kind for each in outcome.violations], outcome.healthy) == ([kind], False)
    assert ranks.now == pytest.approx(2 + grace)


def test_a_rank_that_waits_for_one_without_memory_has_not_hung():
    gave_up = Outcome("skipped", Kind.PLATFORM, "not enough free device memory", healthy=False)
    ranks = ScriptedRanks([], [(2, gave_up)], stacks=(IN_COLLECTIVE, ""))
    outcome = collect(ranks)
    assert (outcome.status, outcome.message, outcome.healthy) == ("skipped", gave_up.message, False)
    assert ranks.now == pytest.approx(3)


def test_a_wrong_answer_does_not_hurry_the_other_ranks():
    wrong = Outcome("failed", Kind.WRONG_VALUE, "wrong", calls=1)
    outcome = collect(ScriptedRanks([(1, wrong)], [(20, RIGHT)]))
    assert (outcome.kind, outcome.healthy) == (Kind.WRONG_VALUE, True)


@pytest.mark.parametrize("cause", [{"working": Work.COMPILER}, {"stacks": (IN_LOCK, "")}])
def test_a_build_excuses_a_long_silence(cause):
    outcome = collect(ScriptedRanks([(600, RIGHT)], [(600, RIGHT)], **cause))
    assert outcome.status == "passed"
    assert outcome.excused >= 590


@pytest.mark.parametrize(
    ("out_of_memory", "growth", "kind"),
    [(True, 1 << 20, Kind.MEMORY), (True, 1 << 30, Kind.CRASH), (False, 1 << 20, Kind.CRASH)],
)
def test_a_kill_for_memory_is_the_machines_fault_unless_the_case_took_it(
    out_of_memory, growth, kind
):
    death = Death("was killed by SIGKILL", True, RIGHT.resident_bytes + growth)
    ranks = ScriptedRanks([(1, RIGHT), (2, death)], [(1, RIGHT)], out_of_memory=out_of_memory)
    collector = Collector(ranks, lambda: ranks.now)
    assert collector.collect(CASE, Phase.START_UP, allowance(None)).status == "passed"
    assert collector.collect(CASE, Phase.CASE, allowance(None)).kind == kind
