"""Generic code serves whatever an op declares."""

from collections import defaultdict
from pathlib import Path

import pytest

PLUGIN = Path(__file__).with_name("declared_ops.py")


@pytest.fixture(scope="module")
def results(shared_bench):
    words = ("--provider", "right", "--provider", "wrong", "--suite", "full", "--dtype", "bfloat16")
    by_subject = defaultdict(list)
    for result in shared_bench.run("--plugin", PLUGIN, *words).results():
        by_subject[result["op"], result["provider"]].append(result)
    return by_subject


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "where", "tiled"),
    [
        ("masked", "keep=clear-clip=-2,3", True),
        ("nibbles", "8x64-normal", True),
        ("largest", "8x600-normal", False),
        ("row_peak", "65537x32", True),
        ("firsts", "40x5x64-normal", False),
        ("decay", "again", False),
        ("running_sum", "8x64-normal-direction=down", False),
        ("negated", "65537x32", True),
    ],
)
def test_the_right_kernel_passes_and_the_wrong_one_is_caught(results, op, where, tiled):
    right, wrong = results[op, "right"], results[op, "wrong"]
    assert [(r["id"], r["message"]) for r in right if r["status"] in ("failed", "error")] == []
    assert sum(r["status"] == "passed" for r in right) > 150
    assert any("-tiled" in result["id"] for result in right) == tiled
    assert {r["kind"] for r in wrong if r["status"] in ("failed", "error")} == {"wrong-value"}
    assert any(r["status"] == "failed" for r in wrong if where in r["id"])


@pytest.mark.slow
def test_an_output_that_breaks_the_oracle_is_the_providers_fault(results):
    (result,) = (r for r in results["largest", "wrong.range"] if r["id"].endswith("/8x600-normal"))
    assert (result["kind"], "no reference follows from index" in result["message"]) == (
        "wrong-value",
        True,
    )


VARIANTS = """
from bench import Op, Sample

class Scaled(Op):
    name = "scaled"
    upstream = lambda self: [Sample((8, 8), {{"alpha": 1.0}})]
    variants = lambda self, extent: [Sample(extent, {{"alpha": a}}) for a in {}]
    keeps_rows_apart = lambda self, sample: True
    expect = lambda self, problem: (problem.copied(problem.own("x")),)

provider("scaled", "mine")(lambda x, alpha: x)
"""


def test_a_new_variant_renames_no_case(bench):
    def ids(alphas):
        words = ("--plugin", bench.plugin(VARIANTS.format(alphas)), "--op", "scaled")
        return {
            line for line in bench("plan", *words, "--suite", "full").text.split() if "/" in line
        }

    before, after = ids([1.0, 3.0]), ids([1.0, 2.0, 3.0])
    assert before < after
    assert all("alpha2" in case for case in after - before)
    assert len(after - before) > 50


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ('tensors = {"x": Input("rows widht")}', "did you mean 'width'"),
        ('tensors = {"x": Input("rows width", encoding="fp4")}', "unknown encoding 'fp4'"),
        ('params = {"k": Integer(1, 8)}', "the parameter k: it is missing"),
        ('outputs = {"total": Output("width")}', "rows is independent, but total lacks it"),
        ('outputs = {"y": Output(depends_on="ids")}', "unknown output 'ids'"),
        ("outputs = ()", "nothing could be judged"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(declaration, message):
    import bench
    from bench.model.errors import UsageError

    source = f"""class Broken(Op):
        name, dims = "broken", (ROWS, Dim("width"))
        {declaration}
        upstream = expect = lambda self: [Sample((8, 8))]"""
    with pytest.raises(UsageError, match=message):
        exec(source, {name: getattr(bench, name) for name in bench.__all__})
