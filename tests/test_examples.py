"""Runs the manual's examples as its pages give them."""

import re
import shlex
from dataclasses import fields
from pathlib import Path

import pytest

from bench.model.departures import Departures
from bench.registry import Provider

DOCS = Path(__file__).parent.parent / "docs"
PAGES = ("reference/providers.md", "kernel/new-op.md", "lab/matrix.md")
TEXT = "".join((DOCS / page).read_text() for page in PAGES)


def example(heading):
    """The file's name and text, and the arguments of the `bench run` that follows it."""
    section = TEXT.split(f"## {heading}\n")[1].split("\n##")[0]
    text, command = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
    assert len(text.splitlines()) < 40
    words = shlex.split(command)
    assert words[:2] == ["bench", "run"]
    return text.splitlines()[0].removeprefix("# "), text, words[2:]


def passed(outcome, target="local"):
    assert outcome.code == 0, outcome.text
    return [result for result in outcome.results(target) if result["status"] == "passed"]


@pytest.mark.slow
def test_the_guides_kernel_is_red_only_where_the_guide_says(bench):
    text = (DOCS / "checking-a-kernel.md").read_text()
    kernel = re.search(r"```python\n(.*?)```", text, re.DOTALL)[1]
    case, message = re.search(r"FAILED local (\S+),.*\n  (.*)", text).groups()
    bench.write("mine.py", kernel)
    assert len(passed(bench.run("--plugin", "mine.py", "--provider", "mine"))) == 6
    other = "silu_and_mul/mine/bfloat16/eager/tp1/37x203-normal"
    run = bench.run("--plugin", "mine.py", "--case", case, "--case", other)
    red = {result["id"]: result for result in run.red()}
    assert red[case]["message"].startswith(message.partition(";")[0])
    # Unwritten memory is one cause, whether or not it reads as NaN.
    assert {each["violations"][0]["nonfinite"] for each in red.values()} == {True, False}
    assert "and 1 more like it" in run.text
    bench.write("mine.py", kernel.replace(" // TILE * TILE", ""))
    assert passed(bench.run("--plugin", "mine.py", "--case", case))


@pytest.mark.slow
def test_add_a_provider(bench):
    name, text, arguments = example("Add a provider")
    bench.write(name, text)
    outcome = bench.run(*arguments)
    assert len(passed(outcome)) > 400
    assert any(result["message"] == "needs contiguous input" for result in outcome.results())


def test_domains(bench):
    name, text, arguments = example("Domains")
    bench.write(name, text)
    assert len(passed(bench.run(*arguments))) >= 18


def test_writing_to_out(bench):
    name, text, arguments = example("Writing to `out`")
    bench.write(name, text)
    ids = [result["id"] for result in passed(bench.run(*arguments))]
    assert "silu_and_mul/into/bfloat16/eager/tp1/83x512-normal-out.padded" in ids


@pytest.mark.slow
def test_add_an_op(bench):
    name, text, arguments = example("Add an op")
    bench.write(name, text)
    ids = " ".join(result["id"] for result in passed(bench.run(*arguments)))
    for probe in ("subnormal.bias", "x.transposed", "bias.stepped", "tiled", "burst", "/0x128"):
        assert probe in ids


def test_declare_an_op(bench):
    name, text, arguments = example("Declare an op")
    bench.write(name, text)
    ids = [result["id"] for result in passed(bench.run(*arguments))]
    assert "embed/mine/float16/eager/tp1/7x3x50x96-normal-sign=minus-table.transposed" in ids


def test_the_added_op_catches_a_second_rounding(bench):
    name, text, _ = example("Add an op")
    bench.write(name, text.replace("x.float()", "x"))
    outcome = bench.run("--plugin", name, "--op", "scaled_add", "--mode", "eager")
    assert outcome.code == 1, outcome.text
    found = {(result["dtype"], result["kind"]) for result in outcome.red()}
    assert found == {("float16", "wrong-value"), ("bfloat16", "wrong-value")}


def test_an_op_without_an_oracle_is_a_usage_error(bench):
    name, text, arguments = example("Add an op")
    bench.write(name, text.replace("def expect", "def expected"))
    outcome = bench.run(*arguments)
    assert outcome.code == 2
    assert "scaled_add does not define expect()" in outcome.text


@pytest.mark.slow
def test_add_a_target(bench, torch_image):
    name, text, arguments = example("Add a target")
    bench.write(name, text.replace("my-torch-image:latest", torch_image))
    results = passed(bench.run(*arguments), "lab")
    assert {(r["dtype"], r["world_size"]) for r in results} == {("bfloat16", 1), ("bfloat16", 2)}


def test_the_page_lists_every_option_and_departure():
    names = {field.name for field in (*fields(Provider), *fields(Departures))}
    assert {name for name in names if f"| `{name}` |" not in TEXT} == {"op", "name", "function"}
