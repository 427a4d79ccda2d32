"""What a program beside the devices tells the host. Each event is one line of JSON."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from bench.model.errors import Exit
from bench.model.places import ModelMap
from bench.model.results import Kind, Result
from bench.model.stack import Hardware, Software


@dataclass(frozen=True)
class LeftOut:
    """A provider of one op that cannot run here."""

    op: str
    provider: str
    reason: str
    foreign: bool = False
    """It is written for other platforms, so nothing is missing from this one."""


@dataclass(frozen=True)
class Planned:
    cases: dict[str, dict[str, Any]]
    """Each one whole, by its id."""
    left_out: list[LeftOut]
    required: list[str]
    hardware: Hardware
    notes: list[str] = field(default_factory=list)
    """What the plan leaves out or has guessed."""
    model_map: ModelMap | None = None


@dataclass(frozen=True)
class Added:
    """One more case joins the plan. Its results follow."""

    id: str
    case: dict[str, Any]


@dataclass(frozen=True)
class Canary:
    caught: bool
    message: str = ""


@dataclass(frozen=True)
class Sharpness:
    """The smallest relative errors that an op's checks see. None stands for 100% or more."""

    op: str
    dtype: str
    outputs: dict[str, float | None]
    parameters: dict[str, float | None]


@dataclass(frozen=True)
class Fatal:
    """The program cannot go on."""

    message: str
    exit: Exit


@dataclass(frozen=True)
class Finished:
    """The last event of a program that did all of its work."""


@dataclass(frozen=True)
class SuiteOutput:
    """More of what an external suite printed."""

    text: str


@dataclass(frozen=True)
class SuiteEnded:
    code: int
    xml: str
    """Its JUnit file, in base64."""
    trouble: Kind = Kind.NONE
    """What kept it from ending by itself."""
    cause: str = ""


@dataclass(kw_only=True)
class Confirmed(Software):
    """How often a failure showed again."""

    failed: int
    passed: int
    tried: int
    otherwise: str
    """How the last try ended."""
    hardware: Hardware


@dataclass(frozen=True)
class BundleFile:
    """More of one file of a bundle."""

    name: str
    content: str
    """In base64."""


@dataclass(frozen=True)
class Minimal:
    """What became of a bundle's minimal.py."""

    obstacle: str = ""
    """Why there is none, in words that follow "because"."""
    calls_plugin: bool = False
    """And not the library beneath it."""
    output: str = ""
    """What it printed when it was tried."""


@dataclass(frozen=True)
class Shrunk:
    runs: list[dict[str, Any]]
    """The cases with their seeds, as the bundle's own harness reads them. The last one fails."""
    id: str
    message: str
    failed: int
    tried: int
    needs: list[str]
    call: str
    elements: list[int]
    """Before and after."""
    seconds: float
    out_of_time: bool
    # The harness in the image of an older run sends none of the rest.
    minimal: Minimal = Minimal("the run's image is from an earlier release of the bench")
    plugins: list[int] | None = None
    """The positions, among the job's, of those that the cases need."""
    libraries: list[str] = field(default_factory=list)
    """The installed packages that the provider uses."""
    formula: str = ""
    inputs: str = ""
    comparison: str = ""
    """Expected beside actual."""


Event = (
    Planned
    | Added
    | Software
    | Canary
    | Result
    | Sharpness
    | Fatal
    | Finished
    | SuiteOutput
    | SuiteEnded
    | Confirmed
    | BundleFile
    | Shrunk
)
EVENTS: dict[str, type[Event]] = {
    "plan": Planned,
    "added": Added,
    "environment": Software,
    "canary": Canary,
    "result": Result,
    "sharpness": Sharpness,
    "problem": Fatal,
    "finished": Finished,
    "suite-output": SuiteOutput,
    "suite-ended": SuiteEnded,
    "confirmed": Confirmed,
    "file": BundleFile,
    "shrunk": Shrunk,
}
_NAMES = {kind: name for name, kind in EVENTS.items()}
PREFIX = b'{"event": "'
"""Tells an event from anything else on the same stream."""


def encode(event: Event) -> str:
    body = event.to_json() if isinstance(event, Result) else vars(event)
    return json.dumps({"event": _NAMES[type(event)], **body}, default=asdict)
