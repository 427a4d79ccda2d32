"""Faults that change no value: stray reads, leaks, and what a memory checker reports."""

import pytest
import yaml

PLUGIN = """
import ctypes, gc, itertools
from bench import Op, Sample

class Add(Op):
    name, tensors = "add", ("x", "y")

    def upstream(self):
        return [Sample((rows, 1024)) for rows in range(1, 7)]

    def expect(self, problem):
        return (problem.rounded(problem.own("x") + problem.own("y"), 0.0),)

def adding(name, also):
    provider("add", name=f"mine.{name}", modes="eager")(lambda x, y: (also(x, y), x + y)[1])

def from_second_call(act):
    calls = itertools.count()
    return lambda x, y: next(calls) and act()

def refuse():
    raise Unsupported("not here")

read = lambda tensor, offset: ctypes.string_at(tensor.data_ptr() + offset, 1)
adding("end", lambda x, y: read(y, y.nbytes))
adding("both", lambda x, y: (read(y, y.nbytes), len(x) > 3 and read(x, -1)))
adding("by_a_view", lambda x, y: x.as_strided((x.numel() + 1,), (1,)))
adding("crashes_later", from_second_call(lambda: ctypes.string_at(0)))
adding("refuses_later", from_second_call(refuse))
adding("last_byte", lambda x, y: (read(x, 0), read(x, x.nbytes - 1)))
kept, ring = [], {}
turns = itertools.count()
adding("leaks", lambda x, y: kept.append(torch.empty(1 << 15, dtype=torch.uint8)))
adding("keeps_argument", lambda x, y: kept.append(y[0]))
adding("ring", lambda x, y: ring.update({next(turns) % 100: torch.empty(1 << 15)}))

# As a library's thread does, this lets go of a call's buffer only when the rank has been idle.
last_buffer, idle = [], itertools.count()
gc.callbacks.append(lambda *_: next(idle) > 1 and last_buffer.clear())

def let_go_late():
    global idle
    last_buffer[:], idle = [torch.empty(1 << 20)], itertools.count()

adding("lets_go_late", from_second_call(let_go_late))

@provider("add", name="mine.wrong_at_an_edge", modes="eager")
def wrong_at_an_edge(x, y):
    return x + y + (x.storage_offset() == 0)

@provider("add", name="mine.wrong_and_stray", modes="eager")
def wrong_and_stray(x, y):
    read(x, x.nbytes)
    return x - y
"""


@pytest.fixture(scope="module")
def run(shared_bench):
    plugin = shared_bench.plugin(PLUGIN)
    selection = ("--op", "add", "--dtype", "float32", "--suite", "upstream")
    return shared_bench.run("--plugin", plugin, *selection)


@pytest.fixture(scope="module")
def results(run):
    found = {}
    for result in run.results():
        found.setdefault(result["provider"].removeprefix("mine."), []).append(result)
    return found


def headlines(results):
    return [(r["kind"], r["message"].partition("\n")[0]) for r in results if r["kind"]]


@pytest.mark.parametrize(("name", "edge"), [("end", "end of y"), ("by_a_view", "end of x")])
def test_a_discarded_read_is_red_and_names_its_argument(results, name, edge):
    ((kind, headline),) = headlines(results[name])
    assert kind == "illegal-access" and f"past the {edge}" in headline


def test_the_argument_is_named_in_a_case_that_judged_nothing(bench):
    plugin = bench.plugin(PLUGIN.replace('("y"), 0.0)', '("y"), float("inf"))'))
    run = bench.run("--plugin", plugin, "--case", "add/mine.end/float32/eager/tp1/1x1024-normal")
    assert "past the end of y" in run.red()[0]["message"]


def test_an_edge_that_faulted_costs_no_more_ranks_and_hides_no_other(results):
    first, second = (headline for _, headline in headlines(results["both"]))
    assert "past the end of y" in first and "before the start of x" in second
    assert results["both"][-1]["status"] == "passed"
    assert "past the end of y" in results["both"][-1]["observed"]["unmapped pages"]


def test_a_crash_that_needs_no_unmapped_page_stays_a_crash(results):
    assert {result["kind"] for result in results["crashes_later"]} == {"crash"}


def test_a_wrong_value_is_reported_before_any_page_is_unmapped(results):
    assert {result["kind"] for result in results["wrong_and_stray"]} == {"wrong-value"}


def test_the_repeated_call_is_judged_and_may_be_refused(results):
    assert all("repeated" in headline for _, headline in headlines(results["wrong_at_an_edge"]))
    assert {result["kind"] for result in results["wrong_at_an_edge"]} == {"wrong-value"}
    first = results["refuses_later"][0]
    assert (first["status"], first["observed"]["repeated call"]) == ("passed", "refused: not here")


def test_a_leak_is_measured_once_in_a_batch(results):
    ((kind, headline),) = headlines(results["leaks"])
    assert kind == "leak"
    assert 32 << 10 <= int(headline.split()[-2].replace(",", "")) < 48 << 10
    assert "leak" in results["leaks"][-1]["observed"]["memory"]


def test_keeping_each_argument_is_a_leak(results):
    assert [kind for kind, _ in headlines(results["keeps_argument"])] == ["leak"]


@pytest.mark.parametrize("name", ["ring", "lets_go_late", "last_byte"])
def test_memory_that_stops_growing_and_reads_within_bounds_are_no_faults(results, name):
    assert [(r["status"], r["observed"]) for r in results[name]] == [("passed", {})] * 6


def test_a_stray_read_shrinks_and_bundles(run, results, shared_bench):
    (red,) = (result for result in results["end"] if result["kind"])
    bundle = shared_bench.folder / "bundle"
    made = shared_bench("repro", run.out, "--case", red["id"], "--tries", 1, "--out", bundle)
    assert made.code == 0, made.text
    script = (bundle / "repro.py").read_text()
    assert "past the end of y" in script and "y=<float32 [1, 4]>" in script


def test_a_drafted_entry_covers_an_edge_in_whichever_case_shows_it_first(run, shared_bench):
    entries = yaml.safe_load(shared_bench("known", run.out).text)["known_failures"]
    drafted = [(e["case"], e["message"]) for e in entries if "mine.both" in e["case"]]
    assert [case for case, _ in drafted] == ["add/mine.both/*"] * 2
    assert "past the end of y" in drafted[0][1] and "before the start of x" in drafted[1][1]


def test_sanitize_without_a_checker_is_an_error(bench):
    outcome = bench.run("--sanitize", "--op", "silu_and_mul", "--platform", "cpu")
    assert outcome.code == 2
    assert "--sanitize needs a memory checker" in outcome.text
