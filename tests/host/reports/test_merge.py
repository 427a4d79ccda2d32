from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from bench.host.merge import join
from bench.host.runs import load_runs
from bench.model.job import Job


def shard(number, count, plan="same"):
    return {"number": number, "count": count, "plan": plan, "providers": ["torch"]}


@given(st.integers(1, 6), st.integers(0, 20), st.data())
def test_the_merge_is_green_only_with_every_shard(result, finished, count, extra, data):
    results = [result(str(number)) for number in range(count + extra)]
    present = data.draw(st.lists(st.integers(1, count), min_size=1, unique=True))
    run = join(
        [
            finished(Path("a"), Job(shard=f"{n}/{count}").share(results), shard=shard(n, count))
            for n in present
        ]
    )
    absent = [n for n in range(1, count + 1) if n not in present]
    assert run.problems() == [f"shard {n}/{count} never reported" for n in absent]
    assert (sorted(run.planned) == sorted(r.id for r in results)) == (not absent)


def test_shards_of_different_plans_are_not_a_whole(result, finished):
    parts = [finished(Path("a"), [result(str(n))], shard=shard(n, 2, str(n))) for n in (1, 2)]
    assert "different plans" in join(parts).problems()[0]


def test_a_required_provider_is_judged_over_all_shards(result, finished):
    facts = {"number": 1, "count": 1, "plan": "", "providers": ["torch", "mine"]}
    results = [result(), result(status="skipped", provider="mine", message="no")]
    part = finished(Path("a"), results, shard=facts, required=["mine"])
    assert part.problems() == []
    assert join([part]).problems() == ["the required provider mine ran no case: no"]


def test_machines_merge_and_an_expected_one_is_missed(bench, store, result, check_junit):
    for machine, target in (("one", "a"), ("two", "b"), ("twin", "a")):
        store(bench.folder / machine / target, [result()])
    words = ("report", "one", "two", "twin", "--out", "all", "--expect", "b", "--expect", "c")
    outcome = bench(*words, out=bench.folder / "all")
    assert outcome.code == 3
    assert outcome.junit_errors("c")[0] == "the target never reported"
    assert [run.target for run in load_runs(outcome.out)] == ["a", "a+2", "b", "c"]
    check_junit(outcome.out)
    assert bench("report", "all").code == 3
    assert "never overwritten" in bench(*words).text


def test_one_shard_twice_is_refused(bench, store, result):
    for machine in ("one", "two"):
        store(bench.folder / machine / "a", [result()], shard=shard(1, 2))
    outcome = bench("report", "one", "two", "--out", "all")
    assert (outcome.code, "are both shard 1" in outcome.text) == (2, True)
