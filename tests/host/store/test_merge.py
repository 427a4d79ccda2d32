from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.host.store.merge import join
from bench.host.store.target_run import load_runs
from bench.host.verdict.outcome import problems
from bench.model.errors import UsageError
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
    assert problems(run) == [f"shard {n}/{count} never reported" for n in absent]
    assert (sorted(run.planned) == sorted(r.id for r in results)) == (not absent)


def test_shards_of_different_plans_are_not_a_whole(result, finished):
    parts = [finished(Path("a"), [result(str(n))], shard=shard(n, 2, str(n))) for n in (1, 2)]
    assert "different plans" in problems(join(parts))[0]


def test_a_required_provider_is_judged_over_all_shards(result, finished):
    facts = {"number": 1, "count": 1, "plan": "", "providers": ["torch", "mine"]}
    results = [result(), result(status="skipped", provider="mine", message="no")]
    part = finished(Path("a"), results, shard=facts, required=["mine"])
    assert problems(part) == []
    assert problems(join([part])) == ["the required provider mine ran no case: no"]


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


@pytest.mark.parametrize(
    ("facts", "difference"),
    [
        ({"sources": {"plug-in mine.py": "b"}}, "plug-in mine.py: none -> b"),
        ({"harness": "2"}, "accel-bench's code: 1 -> 2"),
        ({"packages": {"torch": "2.14"}}, "package torch: none -> 2.14"),
        ({"hardware": {"name": "Other"}}, "device: Card -> Other"),
        ({"hardware": {"driver": "580"}}, "driver: none -> 580"),
        ({"settings": {"env": {"LAB_RC": "rc2"}}}, r"LAB_RC: none -> rc2"),
        ({"settings": {"share_devices": True}}, "setting share_devices: none -> True"),
        ({"secrets": {"HF_TOKEN": "12ab"}}, "HF_TOKEN: set"),
        ({"variables": {"NCCL_ALGO": "Tree"}}, "NCCL_ALGO: none -> Tree"),
    ],
)
def test_shards_of_different_origins_are_refused_by_name(result, finished, facts, difference):
    first = finished(Path("a"), [result("1")], shard=shard(1, 2))
    with pytest.raises(UsageError, match=f"are not one run: .*{difference}"):
        join([first, finished(Path("a"), [result("2")], shard=shard(2, 2), **facts)])


def test_shards_may_differ_in_which_devices_they_were_given(result, finished):
    parts = [
        finished(
            Path("a"), [result(n)], shard=shard(int(n), 2), variables={"CUDA_VISIBLE_DEVICES": n}
        )
        for n in "12"
    ]
    assert problems(join(parts)) == []


@pytest.mark.parametrize("canary", [None, {"caught": False}])
def test_one_shard_that_missed_its_canary_spoils_the_whole(result, finished, canary):
    good = finished(Path("a"), [result("1")], shard=shard(1, 2))
    blind = finished(Path("a"), [result("2")], shard=shard(2, 2), canary=canary)
    for run in (blind, join([good, blind])):
        assert problems(run)[0].startswith("the must-fail canary was not caught")


def test_junit_files_fit_the_schema(bench, store, result, check_junit, public_data):
    statuses = ("passed", "failed", "error", "skipped", "xfailed")
    store(bench.folder / "run/a", [result(s, s, kind="hang") for s in statuses], problems=["x"])
    bench("report", "run")
    assert (public_data / "junit-10.xsd").exists()
    assert len(check_junit(bench.folder / "run")) == 6
