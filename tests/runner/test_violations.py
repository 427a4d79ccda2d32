"""A result says what was judged, and everything that was wrong."""

import itertools

import pytest
import torch

from bench.inputs.oracle import Payload
from bench.inputs.payloads import draw_payload
from bench.model.cases import Case, Sample
from bench.model.departures import Departures
from bench.providers.pytorch import topk_softmax
from bench.runner.rank.judging.judge import Judge
from bench.runner.rank.judging.records import Record
from bench.runner.rank.judging.tiles import digest, pieces_of

PLUGIN = """
import ctypes, functools, itertools, math
from bench import Expected, Op, Sample
from bench.ops import OPS
from bench.providers.evidence import called
from bench.selftest.parts import CORRECT, beyond, chop, per_token

def op(name, entries, outputs=("output",), shape=(4, 8), **traits):
    members = {"name": name, "outputs": outputs, "upstream": lambda _: [Sample(shape, **traits)]}
    type(name, (Op,), members | {"expect": lambda _, problem: entries(problem.own("x"))})

def exact(x, bound=0.0):
    return Expected(x, torch.zeros_like(x) + bound, "bfloat16")

def mine(op, name, **options):
    return provider(op, f"mine.{name}", modes="eager", **options)

for name, entries in {
    "nan_bound": lambda x: (exact(x, math.nan),),
    "nan_oracle": lambda x: (exact(x * math.nan),),
    "infinite_oracle": lambda x: (exact(x * math.inf),),
    "negative_bound": lambda x: (exact(x, -1.0),),
    "bound_of_another_shape": lambda x: (Expected(x, torch.zeros(3), "bfloat16"),),
    "no_tuple": exact,
}.items():
    op(name, entries)
    mine(name, name)(lambda x: torch.full_like(x, 777))
op("half_open", lambda x: (exact(x, torch.tensor([0, math.inf] * 4)),))
mine("half_open", "half_open")(torch.clone)
op("no_rows", lambda x: (exact(x),), shape=(0, 8))
mine("no_rows", "no_rows")(torch.clone)
op("too_few", lambda x: (exact(x),), outputs=("first", "second"))
mine("too_few", "too_few")(lambda x: (x.clone(), x + 777))

op("pair", lambda x: (exact(x), exact(x)), outputs=("first", "second"), sequence="again")

def calls(name, *behaviours):
    ways = itertools.cycle(behaviours)
    mine("pair", name)(lambda x: next(ways)(x))

def raises(error):
    def call(x):
        raise error
    return call

right, zeros = lambda x: (x.clone(), x.clone()), lambda x: (x * 0, x.clone())
calls("everything", lambda x: (x.float() + 777, beyond(x.neg_(), 1).zero_()))
calls("worse_later", lambda x: (x * 1.01, x.clone()), right, lambda x: (x / 0, x * 0))
calls("then_raises", zeros, raises(ValueError("late")))
calls("then_refuses", zeros, raises(Unsupported("late")))
prints = lambda: (print("by Python", end=""), ctypes.CDLL(None).puts(b"by C"))
calls("prints", lambda x: prints() and zeros(x))
calls("prints_and_aborts", lambda x: prints() and os.abort())
calls("long_error", raises(ValueError("x" * 1983 + os.environ["LAB_TOKEN"])))
calls("no_compiler", raises(FileNotFoundError(2, "No such file or directory", "g++")))
calls("sparse", lambda x: (x.to_sparse(), x.clone()))
calls("lazily_negated", lambda x: (torch._neg_view(-x), x.clone()))
calls("extra_axis_of_777", lambda x: (x[None] * 0 + 777, x.clone()))
calls("damages_then_raises", lambda x: (x.neg_(), 1 / 0))
op("second_open", lambda x: (exact(x), exact(x, math.nan)), outputs=("first", "second"))
mine("second_open", "second_open")(lambda x: (x.clone(), x + 777))
op("large_keys", lambda x: (Expected(x * 0 + 2.0**60, x * 0, "int64"),))
mine("large_keys", "large_keys")(lambda x: torch.full(x.shape, 2**60 + 7))
calls("unwritten", lambda x: (torch.empty_like(x), x.clone()))
mine("pair", "bad_departure", departures=lambda: {"truncates": {"int8"}})(right)

op("zero", lambda x: (exact(x),), values="blank")
mine("zero", "zero_by_zero")(lambda x: (x.float() / x.float()).to(x.dtype))

class Library:
    kernel = staticmethod(torch.clone)

op("copy", lambda x: (exact(x),), sequence="burst")
count = itertools.count()
watched = functools.partial(mine, evidence=called("the kernel", lambda: Library, "kernel"))
watched("copy", "first_call_only")(lambda x: x.clone() if next(count) else Library.kernel(x))
watched("copy", "every_call")(lambda x: Library.kernel(x))
op("grows", lambda x: (exact(x),), shape=(0, 8), sequence="sizes")
watched("grows", "one_empty_call")(lambda x: Library.kernel(x) if len(x) else x.clone())
watched("no_rows", "launches_nothing")(torch.clone)

def flushing(op):
    return lambda x, *rest: CORRECT[op](x * (x.abs() >= torch.finfo(x.dtype).tiny), *rest)

op_of = {"flushes_a_sum": "all_reduce", "flushes_a_copy": "all_gather"}
for name, its_op in op_of.items():
    small = Sample((4, 64), {"dim": 0} if its_op == "all_gather" else {}, "subnormal")
    members = {"name": name, "upstream": lambda _, small=small: [small]}
    type(name, (type(OPS[its_op]),), members)
    mine(name, name)(flushing(its_op))

def rounded_router(logits, *rest):
    weights, ids = CORRECT["topk_softmax"](logits, *rest)
    return weights.to(logits.dtype).float(), ids

mine("topk_softmax", "rounds")(rounded_router)
mine("topk_softmax", "declares", departures={"rounds": {"weights"}})(rounded_router)
mine("token_quant", "max_224")(per_token(scale=lambda peak, _: peak / 224))
silu = CORRECT["silu_and_mul"]
mine("silu_and_mul", "truncates")(lambda x: chop(silu(x.float()) * 0.998, 16).to(x.dtype))
mine("silu_and_mul", "returns_777")(lambda x: torch.full_like(silu(x), 777))
"""
SECRET = "s3cr3t-0f-the-lab"


@pytest.fixture(scope="module")
def results(shared_bench):
    selection = ("--provider", "mine", "--dtype", "bfloat16", "--world-size", 1)
    plugin = shared_bench.plugin(PLUGIN)
    outcome = shared_bench.run("--plugin", plugin, *selection, env={"LAB_TOKEN": SECRET})
    return {result["provider"].removeprefix("mine."): result for result in outcome.results()}


@pytest.mark.parametrize("name", ["nan_bound", "nan_oracle", "infinite_oracle"])
def test_a_case_that_judged_nothing_is_no_pass(results, name):
    assert [results[name][key] for key in ("status", "kind", "judged")] == [
        "skipped",
        "unjudged",
        0,
    ]


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("sparse", ["wrong-type"]),
        ("lazily_negated", []),
        ("extra_axis_of_777", ["wrong-shape", "wrong-value"]),
        ("damages_then_raises", ["exception", "input-modified"]),
    ],
)
def test_one_oddity_hides_no_other(results, name, kinds):
    assert results[name]["kinds"] == kinds


def test_an_output_without_a_bound_is_named(results):
    assert (results["second_open"]["unjudged"], results["half_open"]["unjudged"]) == (
        ["second"],
        [],
    )


def test_integers_that_fp64_cannot_tell_apart_are_no_pass(results):
    assert results["large_keys"]["status"] == "error"
    assert "2^53" in results["large_keys"]["message"]


def test_judged_is_the_share_held_to_a_finite_bound(results):
    found = {name: (r["status"], r["judged"]) for name, r in results.items()}
    assert (found["half_open"], found["no_rows"]) == (("passed", 0.5), ("passed", 0))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("too_few", "one entry for each of the outputs (first, second), but returned 1"),
        ("no_tuple", "but returned Expected"),
        ("negative_bound", "has a negative bound"),
        ("bound_of_another_shape", "a bound of shape (3,) for a value of shape (4, 8)"),
        ("bad_departure", "departure truncates: unknown dtype 'int8'"),
    ],
)
def test_an_unusable_declaration_is_named(results, name, words):
    assert results[name]["status"] == "error"
    assert words in results[name]["message"]


def test_one_violation_hides_no_other(results):
    kinds = {"out-of-bounds", "input-modified", "wrong-dtype", "wrong-value", "wrong-shape"}
    assert kinds <= set(results["everything"]["kinds"])
    assert results["then_raises"]["kinds"] == ["exception", "wrong-value"]
    assert results["then_refuses"]["kinds"] == ["wrong-value"]


def test_a_wrong_value_has_the_worst_figures_of_all_calls(results):
    first, second = results["worse_later"]["violations"]
    assert (first["output"], first["nonfinite"], first["wrong_share"]) == ("first", True, 1)
    assert first["error"] == pytest.approx(0.01, rel=0.5)
    assert (second["output"], second["nonfinite"], second["error"]) == ("second", False, 1)


@pytest.mark.parametrize("name", ["prints", "prints_and_aborts"])
def test_what_was_printed_reaches_the_result(results, name):
    assert "by Python" in results[name]["message"] and "by C" in results[name]["message"]


def test_a_secret_is_blanked_before_a_message_is_cut(results):
    assert results["long_error"]["kind"] == "exception"
    assert SECRET[:4] not in str(results["long_error"])


def test_a_missing_compiler_is_not_the_kernels_fault(results):
    assert results["no_compiler"]["kind"] == "compiler"


def test_only_memory_that_was_not_written_is_called_so(results):
    assert "unwritten" in results["unwritten"]["message"]
    assert "as after 0/0" in results["zero_by_zero"]["message"]
    assert "unwritten" not in results["zero_by_zero"]["message"]


def test_every_call_of_a_burst_needs_evidence(results):
    assert results["first_call_only"]["kinds"] == ["fallback"]
    assert "handled by" not in results["first_call_only"]["observed"]
    assert results["every_call"]["observed"]["handled by"] == "the kernel"
    assert results["launches_nothing"]["status"] == results["one_empty_call"]["status"] == "passed"


def test_arithmetic_may_flush_and_a_copy_may_not(results):
    assert results["flushes_a_sum"]["status"] == "passed"
    assert results["flushes_a_sum"]["observed"] == {"output subnormals": "flushed to zero"}
    assert results["flushes_a_copy"]["kind"] == "wrong-value"


@pytest.mark.parametrize(
    ("name", "declaration"),
    [
        ("rounds", '{"rounds": ("weights",)}'),
        ("max_224", '{"fp8_max": 224.0}'),
        ("truncates", '{"truncates": ("bfloat16",)}'),
        ("flushes_a_copy", '{"flush_subnormals": ("bfloat16",)}'),
        ("everything", '{"in_place": True}'),
    ],
)
def test_a_red_names_the_departure_that_would_explain_it(results, name, declaration):
    assert f"declare departures={declaration}" in results[name]["message"]


def test_no_departure_is_offered_for_a_gross_error(results):
    assert "departures" not in results["returns_777"]["message"]


def test_a_declared_rounding_is_allowed_and_recorded(results):
    assert results["declares"]["status"] == "passed"
    assert results["declares"]["departures"]["rounds"] == ["weights"]


def judged(op, sample, function, dtype="float32"):
    case = Case(op, "mine", dtype, "eager", 1, sample)
    everyone = draw_payload(case, sample, "test")
    own = {name: stacked[0] for name, stacked in everyone.items()}
    outputs = list(function(*own.values()))
    strides, devices = [o.stride() for o in outputs], [o.device for o in outputs]
    record = Record(Payload(sample, everyone, own), outputs, [], strides, devices)
    return Judge(case, 0, Departures(), torch.device("cpu")).judge([record])


@pytest.mark.parametrize("index", [-1, 16, 0])
def test_indices_are_in_range_and_distinct_even_in_a_nan_row(index):
    def router(logits):
        weights, ids = topk_softmax(logits, 2, False)
        return weights, ids.masked_fill(logits.isnan().any(-1, True), index)

    sample = Sample((4, 16), {"k": 2, "renormalize": 0}, "nonfinite")
    assert not judged("topk_softmax", sample, lambda x: topk_softmax(x, 2, False)).violations
    assert [v.output for v in judged("topk_softmax", sample, router).violations] == ["ids"]


def test_the_share_that_is_wrong_counts_every_tile():
    def wrong_tail(x):
        whole = x.repeat(3000, 1)
        whole[-18_300:] += 1
        return [whole]

    outcome = judged("all_reduce", Sample((183_000, 64), tiled=True), wrong_tail)
    assert outcome.violations[0].wrong_share == pytest.approx(0.1)


def test_the_digest_covers_every_tile_and_ignores_which_nan():
    tile = torch.randn(61, 64).index_fill_(1, torch.tensor([3]), torch.nan)
    outputs = [tile.repeat(3000, 1) for _ in range(4)]
    outputs[1][-1, 3] = -torch.nan
    outputs[2][-1, 0] = outputs[3][70_000, 0] = 9
    same, other_nan, *changed = (digest(pieces_of(output, tile.shape)) for output in outputs)
    assert same == other_nan
    assert all(first != second for first, second in itertools.combinations([same, *changed], 2))
