"""Files of known failures: a lab's own, and those that ship in the package."""

# ruff: noqa: RUF012 (pydantic copies its defaults)

from collections.abc import Iterable, Iterator
from datetime import date
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

import bench
from bench.host.config.documents import (
    Document,
    Misplaced,
    Section,
    Words,
    listed,
    matching,
    one_of,
)
from bench.host.known.entries import NEVER_EXPECTED, KnownFailure
from bench.host.known.traits import When, condition, wildcard
from bench.model.cases import DTYPE_SPELLINGS, DTYPES, MODES
from bench.model.errors import unknown
from bench.model.results import Kind
from bench.model.stack import package_name

SHIPPED = Path(bench.__file__).with_name("known")
_NOT_RED = {Kind.NONE, Kind.UNSUPPORTED, Kind.PLATFORM, Kind.UNJUDGED, Kind.TEST_SKIP}
_LIMITS = ("when", "versions", "arch", "output", "max_error", "max_wrong")


def _kind(word: str) -> str:
    if word in NEVER_EXPECTED:
        raise ValueError(f"{word!r} stands for work that was not done, and cannot be expected")
    if word not in (valid := set(Kind) - NEVER_EXPECTED - _NOT_RED):
        raise ValueError(unknown("kind", word, map(str, valid)))
    return word


def _day(text: str) -> str:
    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise ValueError(f"{text!r} is not a date such as 2027-03-31") from None


def _specifier(text: str) -> str:
    try:
        return str(SpecifierSet(f"=={text}" if text[:1].isdigit() else text))
    except InvalidSpecifier:
        raise ValueError(f"{text!r} is not a version or a range such as '>=0.31,<0.35'") from None


def _condition(text: str) -> str:
    condition(text)
    return text


_one_or_more = (BeforeValidator(listed), Field(min_length=1))
Patterns = Annotated[list[str], *_one_or_more]
Conditions = Annotated[list[Annotated[str, AfterValidator(_condition)]], *_one_or_more]
CasePattern = Annotated[
    str,
    matching(r"\w+/\w[^/\n]*/.+", "narrow: spell out op and provider, as in all_reduce/aiter/*"),
]
Limit = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class WhenSection(Section):
    dtype: Annotated[
        list[Annotated[str, *one_of("dtype", DTYPES, DTYPE_SPELLINGS)]], *_one_or_more
    ] = []
    mode: Annotated[list[Annotated[str, *one_of("mode", MODES)]], *_one_or_more] = []
    values: Patterns = []
    layout: Patterns = []
    world_size: Conditions = []
    rows: Conditions = []
    width: Conditions = []
    elements: Conditions = []
    axes: Conditions = []
    axis: dict[int, Conditions] = {}
    param: dict[str, Conditions] = {}


class Entry(Section):
    case: Annotated[list[CasePattern], *_one_or_more]
    kind: Annotated[list[Annotated[str, AfterValidator(_kind)]], *_one_or_more]
    reason: Annotated[str, matching(r"(?s)\s*\S.*", "a reason or a ticket")]
    message: str = ""
    targets: Words = ["*"]
    expires: Annotated[str, AfterValidator(_day)] = ""
    when: WhenSection = WhenSection()
    versions: dict[str, Annotated[str, AfterValidator(_specifier)]] = {}
    arch: Words = []
    output: Words = []
    max_error: Limit | None = None
    max_wrong: Annotated[Limit, Field(le=1)] | None = None
    nonfinite: bool = False
    predicted: bool = False

    @model_validator(mode="before")
    @classmethod
    def _no_empty_value(cls, data: Any) -> Any:
        """Read as absent, it would make the entry excuse more than its author meant."""
        for key, value in data.items() if isinstance(data, dict) else ():
            if value is None and key in _LIMITS:
                raise Misplaced(key, f"`{key}` has no value; give it one, or remove the key")
        return data

    def known(self, case: str, file: str, shipped: bool) -> KnownFailure:
        same = {"message", "expires", "arch", "max_error", "max_wrong"}
        return KnownFailure(
            **self.model_dump(include={*same, "nonfinite", "predicted"}),
            case=case,
            kinds=self.kind,
            reason=" ".join(self.reason.split()),
            when=When.of(self.when.model_dump(exclude_defaults=True)),
            versions={package_name(k): v for k, v in self.versions.items()},
            outputs=self.output,
            file=file,
            shipped=shipped,
        )


class KnownFile(Section):
    known_failures: list[Entry] = []


def _entries(path: Path, target: str) -> Iterator[Entry]:
    document = Document(path)
    for entry in document.validate(KnownFile, document.data or {}).known_failures:
        if any(wildcard(pattern).match(target) for pattern in entry.targets):
            yield entry


def load_known(paths: Iterable[Path], target: str) -> list[KnownFailure]:
    """The entries that apply to this target."""
    return [
        entry.known(case, str(path.resolve()), shipped=False)
        for path in paths
        for entry in _entries(path, target)
        for case in entry.case
    ]


@cache
def load_shipped(target: str) -> list[KnownFailure]:
    return [
        entry.known(case, path.name, shipped=True)
        for path in sorted(SHIPPED.glob("*.yaml"))
        for entry in _entries(path, target)
        for case in entry.case
    ]
