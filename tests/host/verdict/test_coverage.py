"""Nights are held to the nights before them."""

from pathlib import Path

import pytest

from bench.host.reports.changes import compare
from bench.host.verdict.coverage import hold_to, night_before

PLUGIN = """
@provider("all_reduce", name="mine")
def mine(x, group):
    if os.path.exists("refuse") and x.ndim > 1:
        raise Unsupported("no longer")
    return x
"""


@pytest.mark.slow
def test_a_night_that_lost_coverage_is_not_green_until_the_loss_is_accepted(bench):
    bench.plugin(PLUGIN)
    words = ("nightly", "local", "--plugin", "plugin.py", "-k", "mine/float32/eager/tp1")
    assert bench(*words).code == 0
    bench.write("refuse", "")
    for _ in range(2):
        night = bench(*words)
        assert (night.code, "coverage was lost: 2 of the cases" in night.text) == (3, True)
    latest = max((bench.folder / "runs/nightly").iterdir())
    assert "mine: skipped: no longer" in (latest / "summary.md").read_text()
    assert bench("report", latest).code == 3
    assert "accepted the loss of 2 cases" in bench("accept").text
    assert bench("report", latest).code == 0
    assert bench(*words).code == 0
    assert bench("accept").code == 2


@pytest.fixture
def nights(tmp_path, store):
    """Stores the next night as a run does. Gives it, and the night that it was held to."""
    made = []

    def add(results, held=True, **facts):
        folder = tmp_path / f"nightly/2027-01-{len(made) + 1:02}Z"
        made.append(store(folder / "a", results, started=folder.name, **facts))
        before = night_before(folder, made[-1])
        if held:
            hold_to(before, made[-1])
            made[-1].save()
            made[-1].save_lost()
        return made[-1], before and int(before.record.started[8:10])

    return add


@pytest.mark.parametrize(
    "narrowed",
    [
        {"selection": {"ops": ["all_reduce"]}},
        {"selection": {"dtypes": ["float16"]}},
        {"selection": {"keyword": ["one"]}},
        {"selection": {"suite": "smoke"}, "suite": "smoke"},
        {"listed_cases": True},
        {"shard": {"number": 1, "count": 2}},
    ],
)
def test_a_narrowed_night_loses_nothing_and_is_no_baseline(nights, result, narrowed):
    nights([result("one"), result("two")], suite="full")
    run, before = nights([result("one")], **{"suite": "full"} | narrowed)
    assert (before, run.lost) == (1, [])
    run, before = nights([result("one")], suite="full")
    assert (before, [each.id[-3:] for each in run.lost]) == (1, ["two"])


def test_a_loss_outlasts_a_killed_night_and_ends_when_the_case_is_back(nights, result):
    nights([result("one"), result("two")], suite="full")
    assert len(nights([result("one")], suite="smoke")[0].lost) == 1
    nights([result("one")], held=False, state="running")
    assert len(nights([result("one")])[0].lost) == 1
    assert nights([result("one"), result("two")])[0].lost == []


def test_a_night_of_other_named_cases_heals_no_loss(nights, result):
    nights([result("one")], listed_cases=True)
    refused = [result("one", status="skipped", kind="unsupported")]
    assert len(nights(refused, listed_cases=True)[0].lost) == 1
    assert nights([result("two")], listed_cases=True)[0].lost == []
    assert len(nights(refused, listed_cases=True)[0].lost) == 1


def test_a_renamed_parameter_of_format_1_is_no_loss(result, finished):
    old = finished(Path("a"), [result("8-normal-alpha0.333333")], harness="")
    new = finished(Path("a"), [result(f"8-normal-alpha{1 / 3}")])
    hold_to(old, new)
    assert new.lost == []


@pytest.mark.parametrize(
    ("gone", "facts", "section"),
    [
        ({}, {}, "lost coverage"),
        ({}, {"harness": "2"}, "replanned"),
        ({}, {"harness": "2", "suite": "smoke"}, "lost coverage"),
        ({"provider": "vllm"}, {"harness": "2"}, "replanned"),
        ({"provider": "mine"}, {"harness": "2", "plugins": ["mine.py"]}, "lost coverage"),
        ({"dtype": "float32"}, {"harness": "2", "dtypes": ["float16"]}, "lost coverage"),
        (
            {"provider": "vllm"},
            {
                "harness": "2",
                "left_out": [{"op": "all_reduce", "provider": "vllm", "reason": "gone"}],
            },
            "lost coverage",
        ),
    ],
)
def test_a_plan_that_our_release_changed_is_no_loss_of_the_labs(
    result, finished, gone, facts, section
):
    old = finished(Path("a"), [result("kept"), result("gone", **gone)])
    new = finished(Path("a"), [result("kept")], **facts)
    changes = compare([old], [new])
    hold_to(old, new)
    assert set(changes.sections()) - {"environment"} == {section}
    assert changes.regressed == bool(new.lost) == (section == "lost coverage")


@pytest.mark.parametrize(("more_ops", "lost"), [(True, 0), (False, 1)])
def test_model_calls_that_give_way_to_more_ops_are_no_loss(
    tmp_path, finished, result, more_ops, lost
):
    calls = [result(f"{tokens}x4096-normal", models={"qwen3-8b": [2]}) for tokens in (1, 33)]
    old, new = finished(tmp_path, calls), finished(tmp_path, calls[:1])
    new.planned += ["all_gather/torch/float16/eager/tp1/8-normal"] * more_ops
    hold_to(old, new)
    assert len(new.lost) == lost
