import random
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.host.reports.changes import compare
from bench.host.store.target_run import TargetRun
from bench.model.results import Violation

HERE = Path("card")


def headings(text):
    return re.findall(r"^([a-z ]+): (\d+)$", text, re.MULTILINE)


@pytest.mark.slow
def test_three_planted_changes_give_exactly_those_three(bench):
    """The cases really run. Their times are written in, since a test must not depend on a clock."""
    noise = random.Random(0)

    def night(wrong, providers, slow):
        plugin = bench.plugin(
            f"""
            provider("all_reduce", name="mine")(lambda x, g: x + ({wrong} and x.shape == (8,)))
            for name in {providers}:
                provider("all_reduce", name=name)(lambda x, g: x)
            """
        )
        out = bench.run("--plugin", plugin, "--op", "all_reduce", "-k", "float32/eager/tp1").out
        run = TargetRun.load(out / "local")
        for result in run.results:
            factor = 1.3 if result.id == slow else 1
            result.speed = {"us": 100 * factor * noise.gauss(1, 0.02), "spread": 0.03}
        run.save_results()
        return out

    slow = "all_reduce/torch/float32/eager/tp1/2x7168-normal"
    first, same = night(False, ["other"], None), night(False, ["other"], None)
    unchanged = bench("diff", first, same)
    assert (unchanged.code, unchanged.text) == (0, "no regression; 9 cases in both runs\n")

    changed = bench("diff", first, night(True, [], slow))
    assert changed.code == 1
    assert headings(changed.text) == [
        ("new failures", "1"),
        ("lost coverage", "3"),
        ("slowdowns", "1"),
        ("environment", "1"),
    ]
    assert "local: plug-in plugin.py: " in changed.text
    assert "    all_reduce/mine/float32/eager/tp1/8-exact\n" in changed.text
    assert "local: other: no longer run" in changed.text
    assert changed.text.splitlines()[-4].strip() == slow


WRONG, HANG = {"status": "failed", "kind": "wrong-value"}, {"status": "error", "kind": "hang"}
KNOWN = WRONG | {"status": "xfailed", "judged": 1.0}


def raising(text):
    return {"status": "xfailed", "kind": "exception", "message": f"rank 0: {text}"}


def known(*others, **measures):
    violations = [Violation("wrong-value", "", **measures), *(Violation(k, "") for k in others)]
    return KNOWN | {"violations": violations}


@pytest.mark.parametrize(
    ("then", "now", "sections", "regressed"),
    [
        (WRONG, {}, ["fixes"], False),
        (WRONG, WRONG, [], False),
        (WRONG, HANG, ["new failures"], True),
        (WRONG, WRONG | {"status": "xfailed"}, [], False),
        (WRONG | {"status": "xfailed"}, WRONG, ["new failures"], True),
        ({}, KNOWN, ["newly excused"], True),
        (raising("NotImplementedError"), raising("illegal access"), ["changed causes"], True),
        (raising("0x7f3a in /tmp/a1: 8 > 4"), raising("0x55e0 in /tmp/b: 16 > 4"), [], False),
        (known(error=0.01), known(error=0.02), [], False),
        (known(error=0.01), known(error=777), ["changed causes"], True),
        (known(wrong_share=0.01), known(wrong_share=1), ["changed causes"], True),
        (known(error=0.01), known(nonfinite=True), ["changed causes"], True),
        (known(), known("input-modified"), ["changed causes"], True),
        ({"judged": 1.0}, {"status": "skipped", "kind": "unjudged"}, ["lost coverage"], True),
        ({"judged": 0.01}, {"status": "skipped", "kind": "unjudged"}, [], False),
        ({}, WRONG | {"flaky": True}, ["flakes"], True),
        (WRONG | {"flaky": True}, {}, ["flakes"], False),
        ({}, {"status": "skipped"}, ["lost coverage"], True),
        (WRONG, {"status": "skipped"}, ["lost coverage"], True),
        ({}, {"status": "error", "kind": "start-up"}, ["lost coverage"], True),
        ({"status": "skipped"}, {}, [], False),
        ({"speed": {"us": 5}}, {}, ["lost coverage"], True),
    ],
)
def test_each_transition_has_one_name(result, finished, then, now, sections, regressed):
    old, new = ([finished(HERE, [result("other"), result(**each)])] for each in (then, now))
    changes = compare(old, new)
    assert (list(changes.sections()), changes.regressed) == (sections, regressed)


def test_a_changed_stack_is_shown_but_is_no_regression(result, finished):
    image = dict.fromkeys(("tag", "stack", "base", "base_id"), "same")

    def night(version):
        facts = {"packages": {"vllm": version, "same": "1"}, "image": image | {"id": version}}
        return [finished(HERE, [result()], hardware={"name": "Card", "driver": version}, **facts)]

    changes = compare(night("1"), night("2"))
    texts = [change.text for change in changes.environment]
    assert texts == ["driver: 1 -> 2", "image: 1 -> 2", "package vllm: 1 -> 2"]
    assert not changes.regressed


def test_a_target_that_is_gone_or_never_reported_is_lost_coverage(result, finished):
    old = [finished(Path(name), [result()]) for name in "abc"]
    changes = compare(old, [old[0], TargetRun.absent(Path("b"))])
    assert [(change.target, change.text) for change in changes.lost_coverage] == [
        ("b", "never reported: the run never started: nothing ran"),
        ("c", "the target is gone"),
    ]


@given(st.lists(st.sampled_from(["passed", "failed", "error", "skipped", "xfailed"])), st.randoms())
def test_a_run_does_not_differ_from_itself_in_any_order(result, finished, statuses, order):
    results = [result(str(number), status) for number, status in enumerate(statuses)]
    shuffled = order.sample(results, len(results))
    assert compare([finished(HERE, results)], [finished(HERE, shuffled)]).sections() == {}
