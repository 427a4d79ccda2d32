"""The manual's links lead somewhere, and its lists are as long as the code's."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from bench import registry
from bench.inputs.layouts import LAYOUTS
from bench.inputs.sequences import SEQUENCES
from bench.inputs.values import PATTERNS
from bench.model.results import Kind

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
TOKENS = {page: MarkdownIt().enable("table").parse(page.read_text()) for page in PAGES}


def anchors(page):
    """As GitHub makes them of the headings."""
    tokens = TOKENS[page]
    headings = [tokens[n + 1].content for n, t in enumerate(tokens) if t.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


def links(page):
    """The file and the anchor of each link within the project."""
    for token in (child for block in TOKENS[page] for child in block.children or ()):
        address = token.attrs.get("href") or token.attrs.get("src")
        if address and "://" not in address:
            path, _, anchor = address.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_and_anchor_leads_somewhere():
    dead = [
        f"{page.relative_to(ROOT)}: {file.relative_to(ROOT)}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert dead == []


def test_every_page_can_be_reached_from_the_readme():
    reached = [ROOT / "README.md"]
    for page in reached:
        reached += {file for file, _ in links(page) if file in TOKENS} - set(reached)
    assert set(reached) == set(PAGES)


def test_every_page_that_another_file_names_exists():
    folders = ("bench", "scripts", "tests")
    files = [*ROOT.glob("*.yaml"), *(path for name in folders for path in (ROOT / name).rglob("*"))]
    texts = (file.read_bytes() for file in files if file.is_file() and file.suffix != ".pyc")
    named = {name.decode() for text in texts for name in re.findall(rb"\bdocs/[\w/-]+\.md", text)}
    assert named
    assert {name for name in named if not (ROOT / name).exists()} == set()


@pytest.mark.parametrize(
    ("pages", "words"),
    [
        ("reference/case-ids.md", [*PATTERNS, *LAYOUTS, *SEQUENCES]),
        ("reference/results.md running-a-lab.md", [kind for kind in Kind if kind]),
    ],
)
def test_every_word_of_an_id_or_a_result_is_listed(pages, words):
    text = "".join((ROOT / "docs" / page).read_text() for page in pages.split())
    assert [word for word in words if f"`{word}`" not in text] == []


def test_every_op_is_in_the_list_and_has_its_signature_on_its_familys_page():
    registry.load()
    index = (ROOT / "docs/ops.md").read_text()
    pages = {
        op: (ROOT / "docs" / page).read_text()
        for page, ops in re.findall(r"\]\((ops/\w+\.md)\) \| (.*) \|", index)
        for op in re.findall(r"`(\w+)`", ops)
    }
    built_in = {op for op, name in registry.PROVIDERS if name == "torch"}
    assert {op for op, text in pages.items() if f"| `{op}(" in text} == built_in
