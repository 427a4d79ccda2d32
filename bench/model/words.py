"""Phrases and tables that several layers need."""

from collections.abc import Sequence

MOST_NAMED = 5


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(items: Sequence[str], most: int = MOST_NAMED) -> list[str]:
    """With one more item that counts the rest."""
    return [*items[:most], *([f"and {len(items) - most} more"] if len(items) > most else [])]


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a plain table."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
