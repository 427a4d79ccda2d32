"""A lab's file of known failures."""

from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from bench.host.documents import Document, Section
from bench.host.known import Known, wildcard
from bench.host.matrix import Words, matching
from bench.model.results import INFRASTRUCTURE_KINDS


def _about_the_code(kind: str) -> str:
    if kind in INFRASTRUCTURE_KINDS:
        raise ValueError(f"{kind!r} is an infrastructure error, which cannot be expected")
    return kind


def _day(text: str) -> str:
    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise ValueError(f"{text!r} is not a date such as 2027-03-31") from None


class Entry(Section):
    case: Annotated[
        str,
        matching(
            r"\w+/\w[^/\n]*/.+", "narrow: spell out op and provider, as in all_reduce/aiter/*"
        ),
    ]
    kind: Annotated[
        str, matching(r"[a-z-]+", "one kind, such as wrong-value"), AfterValidator(_about_the_code)
    ]
    reason: Annotated[str, matching(r"(?s)\s*\S.*", "a reason or a ticket")]
    message: str = ""
    targets: Words = ["*"]
    expires: Annotated[str, AfterValidator(_day)] = ""


class KnownFile(Section):
    known_failures: list[Entry] = []


def load_known(paths: Iterable[Path], target: str) -> list[Known]:
    """The entries that apply to this target."""
    return [
        Known(entry.case, entry.kind, " ".join(entry.reason.split()), entry.message, entry.expires)
        for document in map(Document, paths)
        for entry in document.validate(KnownFile, document.data or {}).known_failures
        if any(wildcard(pattern).match(target) for pattern in entry.targets)
    ]
