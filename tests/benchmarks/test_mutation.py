"""The mutation benchmark's rules, its draw, and how it turns checks into a score."""

import ast
import pickle
import tomllib
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.mutation import labels, report
from benchmarks.mutation.kernels import KERNELS
from benchmarks.mutation.ledger import CONTROL, SIDES, Entry, Ledger, Status, Verdict
from benchmarks.mutation.report import Group
from benchmarks.mutation.rules import RULES, Source, draw, mutants_of
from benchmarks.mutation.standing import Standing
from benchmarks.mutation.variants import Variant

TEXT = """\
def copy(x, y, rows, width, stride_x, stride_y, BLOCK: tl.constexpr, WIDE: tl.constexpr):
    tl.assume(stride_x > 0)
    row_idx = tl.program_id(0).to(tl.int64) // width
    col_idx = tl.arange(0, BLOCK // 2)
    mask = (row_idx < rows) & (col_idx < width)  # Ünïcode moves no column.
    if WIDE > 1 and x.dtype == tl.float32:
        values = tl.load(x + row_idx * stride_x + col_idx, mask=mask, other=0.0).to(tl.float32)
    tl.store(y + row_idx * stride_y + col_idx, values, mask)
"""
SOURCE = Source("copy", TEXT, first_line=11)
MUTANTS = mutants_of(SOURCE)
BY_ID = {mutant.id: mutant for mutant in MUTANTS}
IN_THE_BRANCH = BY_ID["copy:17:17:drop-mask:whole"]


def changed_line(mutant):
    (line,) = set(mutant.text.splitlines()) - set(TEXT.splitlines())
    return line.strip()


@pytest.mark.parametrize(
    ("rule", "part"),
    [
        ("drop-mask", "tl.load(x + row_idx * stride_x + col_idx).to"),
        ("drop-mask", "tl.store(y + row_idx * stride_y + col_idx, values)"),
        ("drop-mask", "mask = (col_idx < width)  #"),
        ("move-comparison", "(row_idx < rows + 1) & (col_idx < width)"),
        ("move-comparison", "(row_idx < rows) & (col_idx < width - 1)"),
        ("narrow-type", ".to(tl.int32) // width"),
        ("narrow-type", "other=0.0).to(tl.float16)"),
        ("swap-stride", "tl.store(y + row_idx * stride_x + col_idx"),
        ("swap-index", "tl.store(y + row_idx * stride_y + row_idx"),
        ("swap-index", ".to(tl.int64) % width"),
    ],
)
def test_each_rule_makes_its_change(rule, part):
    assert [mutant.rule for mutant in MUTANTS if part in changed_line(mutant)] == [rule]


def test_hints_and_compile_time_switches_are_left_alone():
    assert {int(mutant.place.partition(":")[0]) for mutant in MUTANTS} == {13, 15, 17, 18}


OPERATORS = st.sampled_from(["+", "*", "//", "%", "&", "<", ">="])
EXPRESSIONS = st.recursive(
    st.sampled_from(["row_idx", "col_idx", "stride_x", "width", "1", "len('é')"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, OPERATORS, inner),
        st.builds("({} &\n {} & {})".format, inner, inner, inner),
        st.builds("tl.load({}, mask={}).to(tl.int64)".format, inner, inner),
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(EXPRESSIONS)
def test_every_mutant_is_other_python_with_an_id_of_its_own(expression):
    text = f"{TEXT}    result = {expression}\n"
    mutants = mutants_of(Source("copy", text, 1))
    assert ast.dump(ast.parse(text)) not in {ast.dump(ast.parse(each.text)) for each in mutants}
    assert len({mutant.id for mutant in mutants}) == len(mutants)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 1000), st.integers(10, 60), st.randoms())
def test_a_draw_is_fixed_by_its_seed_and_spread_over_kernels_and_rules(seed, count, chance):
    everyone = [*MUTANTS, *mutants_of(Source("other", TEXT, 1))]
    drawn = draw(everyone, count, seed)
    assert len(set(drawn)) == min(count, len(everyone))
    assert draw(chance.sample(everyone, len(everyone)), count + 5, seed)[:count] == drawn
    assert set(Counter((each.kernel, each.rule) for each in drawn[:10]).values()) == {1}
    assert {each.rule for each in drawn} == set(RULES)
    assert draw(everyone, 10, seed + 1) != drawn[:10]


class Scene:
    """Each side has the checks `a` and `b`, which compile the branch, and `c`, which does not."""

    def __init__(self, folder):
        self.folder, self.ledger = folder, Ledger(folder / "checks.jsonl")
        for name, lines in (("wide", {13, 17}), ("narrow", {13})):
            (folder / name).write_bytes(pickle.dumps(Variant((), "", frozenset(lines))))
        for side in SIDES:
            for check, variant in zip("abc", ("wide", "wide", "narrow"), strict=True):
                self.add(side, check, Status.PASSED, CONTROL, [variant])

    def add(self, side, check, status, mutant=IN_THE_BRANCH.id, variants=()):
        self.ledger.add(Entry("copy", side, mutant, check, Verdict(status), 0, list(variants)))
        self.ledger.read()

    def standing(self, side):
        return Standing(self.ledger, self.folder, "copy", side, "abc")

    def pending(self, side):
        return self.standing(side).pending(IN_THE_BRANCH, "abc")

    def fate(self, label=""):
        return report.fate_of(IN_THE_BRANCH, {side: self.standing(side) for side in SIDES}, label)


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


def test_a_kill_counts_only_while_its_check_is_green_without_the_mutant(scene):
    scene.add("bench", "a", Status.RED)
    assert scene.fate().kills["bench"].check == "a"
    assert (scene.pending("bench"), scene.pending("library")) == ([], ["a", "b"])
    scene.add("bench", "a", Status.RED, CONTROL)
    assert (scene.fate().kills["bench"], scene.pending("bench")) == (None, ["b"])


def test_trouble_with_the_machine_kills_nothing_and_is_tried_again(scene):
    scene.add("library", "a", Status.UNSETTLED)
    assert (scene.fate().group, scene.pending("library")) == (Group.UNTRIED, ["a", "b"])


def test_a_mutant_that_does_not_compile_counts_for_neither_side(scene):
    scene.add("bench", "a", Status.RED)
    scene.add("library", "a", Status.UNCOMPILABLE)
    assert (scene.fate().group, scene.pending("library")) == (Group.UNCOMPILABLE, [])


def test_the_code_is_the_same_only_if_it_is_in_every_check_of_both_sides(scene):
    for side, check in (("bench", "a"), ("bench", "b"), ("library", "a")):
        scene.add(side, check, Status.SAME)
    assert scene.fate().group == Group.UNTRIED
    scene.add("library", "b", Status.SAME)
    assert scene.fate().group == Group.SAME_CODE


def test_a_narrowed_cast_is_tried_even_if_the_original_left_no_code(scene):
    only_narrow = Standing(scene.ledger, scene.folder, "copy", "bench", "c")
    (cast,) = (m for m in MUTANTS if m.how == "float16" and m.block == IN_THE_BRANCH.block)
    assert (only_narrow.pending(cast, "c"), only_narrow.pending(IN_THE_BRANCH, "c")) == (["c"], [])


def test_a_label_sets_a_survivor_aside_but_no_killed_mutant(scene):
    scene.add("bench", "a", Status.PASSED)
    assert (scene.fate().group, scene.fate("why").group) == (Group.DIFFERS, Group.LABELLED)
    survivors = "\n".join(report.survivors([scene.fate()], {"copy": SOURCE}))
    assert f"+        {changed_line(IN_THE_BRANCH)}" in survivors
    scene.add("library", "b", Status.RED)
    text = "\n".join(report.summary([scene.fate("why")], [], studied=BY_ID))
    assert "| All | 1 | 1 | 0 (0%) | 1 (1 unfinished) | 1 (100%) | 0 |" in text
    assert "is labelled equivalent, but it was killed" in text


def test_a_run_resumes_after_a_line_that_was_cut_short(scene):
    scene.add("bench", "a", Status.PASSED)
    with (scene.folder / "checks.jsonl").open("a") as file:
        file.write('{"kernel": "co')
    scene.ledger = Ledger(scene.folder / "checks.jsonl")
    assert scene.pending("bench") == ["b"]
    scene.add("bench", "b", Status.PASSED)
    assert scene.standing("bench").is_finished(IN_THE_BRANCH)


def test_labels_hold_only_for_the_source_that_was_read(tmp_path):
    file = tmp_path / "equivalent.toml"
    label = 'equivalent = [{mutants = ["17:*:drop-mask:*"], reason = "why"}]'
    file.write_text(f'[copy]\nsource = "11:{SOURCE.digest}"\n{label}\n')
    assert labels.reasons({"copy": SOURCE}, MUTANTS, file) == {IN_THE_BRANCH.id: "why"}
    assert not labels.reasons({"copy": Source("copy", TEXT + "\n", 11)}, MUTANTS, file)


def test_the_committed_labels_name_kernels_and_give_reasons():
    kernels = tomllib.loads(labels.FILE.read_text())
    assert kernels.keys() <= KERNELS.keys()
    assert all(label["reason"] for each in kernels.values() for label in each["equivalent"])
