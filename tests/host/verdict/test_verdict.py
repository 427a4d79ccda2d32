"""Green needs evidence for all that was asked."""

import sys
from pathlib import Path

import pytest

from bench.host.verdict.outcome import problems

REFUSED = {"status": "skipped", "kind": "unsupported", "message": "no"}
UNJUDGED = {"status": "skipped", "kind": "unjudged", "message": "no bound", "judged": 0.0}
EMPTY, JUDGED = {"judged": 0.0}, {"judged": 0.5}
KNOWN_CRASH = {"status": "xfailed", "kind": "crash", "message": "SIGSEGV", "judged": 0.0}
NO_SUCH_HARDWARE = {"status": "skipped", "kind": "platform"}


@pytest.mark.parametrize(
    ("float16", "bfloat16", "problem"),
    [
        ([JUDGED], [JUDGED, REFUSED, UNJUDGED], None),
        ([REFUSED], [JUDGED], None),
        ([JUDGED], [NO_SUCH_HARDWARE], None),
        ([JUDGED], [REFUSED], "refused every case of all_reduce in bfloat16: no"),
        ([JUDGED], [REFUSED, EMPTY], "had no output of all_reduce in bfloat16 judged: no"),
        ([REFUSED, EMPTY], [], "had no output of all_reduce judged: no"),
        ([UNJUDGED, EMPTY], [], "had no output of all_reduce judged: no bound"),
        ([EMPTY], [], "had no output of all_reduce judged: every output was empty"),
        ([JUDGED | {"unjudged": ["ids"]}], [JUDGED], None),
        ([], [JUDGED | {"unjudged": ["ids"]}, EMPTY], "never had ids of all_reduce judged"),
        ([KNOWN_CRASH], [], "had no output of all_reduce judged: SIGSEGV"),
    ],
)
def test_a_required_provider_must_be_judged(result, finished, float16, bfloat16, problem):
    results = [
        result(str(number), provider="mine.v1", dtype=dtype, **each)
        for dtype, outcomes in (("float16", float16), ("bfloat16", bfloat16))
        for number, each in enumerate(outcomes)
    ]
    run = finished(Path("a"), [result(), *results], required=["mine"])
    assert problems(run) == ([f"the required provider mine {problem}"] if problem else [])


@pytest.mark.parametrize("outcome", [EMPTY, KNOWN_CRASH])
def test_a_case_that_was_named_need_only_run(result, finished, outcome):
    results = [result(**outcome)]
    assert problems(finished(Path("a"), results, required=["torch"], listed_cases=True)) == []
    assert problems(finished(Path("a"), results))[0].startswith("no output was judged")


def test_all_that_was_asked_and_not_done_is_named(bench):
    plugin = bench.plugin(
        """
        def refuse(*_):
            raise Unsupported("not yet")

        provider("all_reduce", "mine")(lambda x, g: refuse() if x.dtype == torch.float16 else x)
        provider("all_gather", "mine", libraries=["absent_library"])(print)
        provider("reduce_scatter", "mine", setup=refuse)(print)
        provider("all_to_all", "mine", platforms="rocm")(print)
        """
    )
    ops = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "silu_and_mul")
    words = ["--dtype=float32", "--dtype=fp16", "--mode=eager", "--mode=graph", "--world-size=1"]
    outcome = bench.run(
        "--plugin", plugin, "--provider", "mine", *words, *(f"--op={o}" for o in ops)
    )
    assert outcome.code == 3
    for text in (
        "the required provider mine ran no case of all_gather: absent_library is not installed",
        "the required provider mine refused every case of reduce_scatter: not yet",
        "nothing served --op silu_and_mul: no selected provider has such a case",
        "nothing served --dtype float16: not yet",
        "nothing served --mode graph: cpu has no graph capture",
        "not run here: all_gather/mine, all_to_all/mine",
        "5 of 8 (62%)",
    ):
        assert text in outcome.text


WRAPPER = """\
#!/bin/sh
"{python}" "$@" | {filter}
{after}
"""
THREE_CASES = ("-k", "all_reduce/torch/float32/eager/tp1")


def wrapper(bench, filter="cat", after=""):
    path = bench.write("python", WRAPPER.format(python=sys.executable, filter=filter, after=after))
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("code", [1, 99])
def test_a_runner_that_fails_after_its_last_case_is_not_green_even_if_resumed(bench, code):
    python = wrapper(bench, after=f"echo 'ERROR SUMMARY: 3 errors' >&2; exit {code}")
    outcome = bench.run("--python", python, *THREE_CASES)
    assert (outcome.code, len(outcome.results())) == (3, 3)
    assert "ERROR SUMMARY: 3 errors" in (outcome.out / "local/junit-float32.xml").read_text()
    again = bench("run", "--resume", "--out", outcome.out)
    assert (again.code, "nothing to resume" in again.text) == (3, True)


@pytest.mark.slow
def test_a_cut_event_costs_its_own_case_and_resume_runs_that(bench):
    python = wrapper(bench, r"sed -E '/result.*2x7168/s/(.{60}).*/\1/'")
    outcome = bench.run("--python", python, *THREE_CASES)
    assert (outcome.code, len(outcome.results())) == (3, 2), outcome.text
    assert "sent a damaged event" in outcome.junit_errors()[0]
    wrapper(bench)
    assert bench("run", "--resume", "--out", outcome.out).code == 0
