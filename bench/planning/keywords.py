"""Tells from `-k` alone that a provider has no selected case, which saves planning it."""

from collections.abc import Sequence

from bench.model.cases import DTYPES, MODES
from bench.model.job import MAX_RANKS

_RANKS = [f"tp{size}" for size in range(1, MAX_RANKS + 1)]


def may_match(keywords: Sequence[str], op: str, provider: str) -> bool:
    """A sample's name may hold any word but no slash, so only a slash ties a word to its place."""
    fields = ([op], [provider], DTYPES, MODES, _RANKS)
    return not keywords or any(
        _fits(word.split("/"), fields[start:])
        for word in keywords
        for start in range(len(fields) + 1 - word.count("/"))
    )


def _fits(parts: Sequence[str], fields: Sequence[Sequence[str]]) -> bool:
    """`fields` has the choices for each part, except for one that falls on the sample's name."""
    opened = [parts[0], *(f"/{part}" for part in parts[1:])]
    with_their_slashes = [*(f"{part}/" for part in opened[:-1]), opened[-1]]
    return all(
        any(part in f"/{choice}/" for choice in choices)
        for part, choices in zip(with_their_slashes, fields, strict=False)
    )
