"""docs/reference/op-api.md names all that an op's author can use, and nothing that is not there."""

import inspect
import re
from pathlib import Path

import pytest

import bench
from bench.numerics.bits import Bits
from bench.ops.declaration import Declaration

PAGE = (Path(__file__).parents[2] / "docs" / "reference" / "op-api.md").read_text()
DERIVED = "# What follows from the declaration."
OVERRIDDEN_ALL_THE_SAME = {"row_axis", "check_shape"}
PLUMBING = {"may_flush", "outputs", "pools", "starts"}
"""Fields of `Problem` that an oracle reads through its methods."""


def entries(heading):
    """Each name in the first column, with its arguments if it has brackets."""
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.M))
    found = re.findall(r"`(\w+)(\(.*?\))?`", cells)
    return {name: re.findall(r"\w+|\.\.\.", words) if words else None for name, words in found}


def members(source):
    return set(re.findall(r"^    (?:def )?([a-z]\w*)[(:]", source, re.M))


@pytest.mark.parametrize(
    ("kind", "public"),
    [
        (
            bench.Op,
            members(inspect.getsource(bench.Op) + inspect.getsource(Declaration).split(DERIVED)[0])
            - {"built_in"}
            | OVERRIDDEN_ALL_THE_SAME,
        ),
        (bench.Problem, members(inspect.getsource(bench.Problem)) - PLUMBING),
        (Bits, members(inspect.getsource(Bits))),
    ],
    ids=["Op", "Problem", "Bits"],
)
def test_every_member_is_listed_with_its_arguments(kind, public):
    listed = entries(f"`{kind.__name__}`")
    assert set(listed) == public
    for name, arguments in listed.items():
        member = getattr(kind, name, None)
        real = list(inspect.signature(member).parameters)[1:] if callable(member) else None
        assert arguments == real, name


def test_every_class_is_listed_with_its_arguments():
    listed = entries("Declarations") | entries("Checks")
    of_providers = {"Domain", "Unsupported", "multiples", "provider"}
    assert set(bench.__all__) - set(listed) - of_providers == {"Op", "Problem", "FLOAT32", "ROWS"}
    for name, arguments in listed.items():
        real = list(inspect.signature(getattr(bench, name)).parameters)
        if arguments[-1] == "...":
            assert [each for each in real if each in arguments] == arguments[:-1], name
        else:
            assert arguments == real, name
