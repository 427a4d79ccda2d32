"""matrix.yaml: the targets."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)

from bench import registry
from bench.cases import DTYPE_SPELLINGS, DTYPES, PLATFORMS, SUITES
from bench.errors import UsageError, unknown
from bench.host.documents import Document, Misplaced, Section
from bench.job import MAX_RANKS

RESERVED_NAMES = ("local", "tests", "lint", "rigs", "nightly")
_ARCHITECTURES = {
    "rocm": (r"gfx[0-9a-f]{3,4}", ("gfx90a", "gfx942", "gfx950")),
    "cuda": (r"sm_\d{2,3}", ("sm_80", "sm_89", "sm_90", "sm_100")),
    "neuron": (r"(inf|trn)\d", ("inf2", "trn1", "trn2")),
}


def one_of(what: str, valid: Sequence[str], spellings: Mapping[str, str] = {}) -> tuple[Any, Any]:
    def check(word: str) -> str:
        word = spellings.get(word, word)
        if word not in valid:
            raise ValueError(unknown(what, word, valid))
        return word

    return AfterValidator(check), WithJsonSchema({"enum": [*valid, *spellings]})


def matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} is not {expected}")
        return text

    return AfterValidator(check)


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ""), path.expanduser()).absolute()


def _count_or_list(value: Any, validate: Any) -> Any:
    try:
        devices = validate(value)
    except ValueError:
        raise ValueError(f"expected a count or a list of device numbers, found {value!r}") from None
    if isinstance(devices, list) and len(set(devices)) < len(devices):
        raise ValueError("a device is listed twice")
    return devices


Dtype = Annotated[str, *one_of("dtype", DTYPES, DTYPE_SPELLINGS)]
PlatformName = Annotated[str, *one_of("platform", PLATFORMS)]
FilePath = Annotated[Path, AfterValidator(_beside_the_file)]
Name = Annotated[str, matching(r"[A-Za-z0-9][\w.-]{0,62}", "a name of letters, digits, '_.-'")]
ImageName = Annotated[str, matching(r"\w[\w.:/@+-]*", "an image reference")]
Size = Annotated[str, matching(r"[1-9]\d*[kmgKMG][bB]?", "a size such as 16g")]
EnvValue = Annotated[
    str,
    matching(r"[^\0]*", "free of NUL"),
    BeforeValidator(lambda value: "" if value is None else value),
    WithJsonSchema({"type": ["string", "number", "boolean", "null"]}),
]
Devices = Annotated[
    Annotated[int, Field(ge=1)] | Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1)],
    WrapValidator(_count_or_list),
]


class Settings(Section):
    """The keys of a target. Under `defaults`, they apply to every target."""

    platform: PlatformName | None = None
    arch: str = ""
    """The devices must be of this architecture, such as gfx942, sm_90 or trn1."""
    base: ImageName | None = None
    """The vendor's image."""
    python: FilePath | None = None
    """Run with this interpreter, without a container."""
    devices: Devices = 1
    """A count, or a list of the host's device numbers."""
    share_devices: bool = False
    """Let ranks share a GPU when there are too few."""
    world_sizes: list[Annotated[int, Field(ge=1, le=MAX_RANKS)]] = []
    dtypes: Annotated[list[Dtype], Field(min_length=1)] = list(DTYPES)
    suite: Annotated[str, *one_of("suite", SUITES)] = "smoke"
    require: list[Name] = []
    """Providers whose absence is an error."""
    plugins: list[FilePath] = []
    timeout: Annotated[float, Field(gt=0, le=86_400)] | None = None
    env: dict[Annotated[str, matching(r"[A-Za-z_]\w*", "a variable name")], EnvValue] = {}
    packages: list[Annotated[str, matching(r"\w[^\r\n\\]*", "a pip requirement")]] = []
    """Installed on top of the base. They cannot replace the vendor's torch."""
    wheelhouse: FilePath | None = None
    """A folder of wheels. With it, pip uses no index."""
    ca_bundle: FilePath | None = None
    shm_size: Size = "16g"
    memory: Size | None = None
    network: Annotated[str, *one_of("network", ("none", "bridge", "host"))] = "none"
    cdi: bool = False
    """Ask for NVIDIA devices by their CDI names."""


class Target(Settings):
    platform: PlatformName

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.base and not self.python:
            raise ValueError("the key 'base' is missing (or 'python', to run without a container)")
        pattern, examples = _ARCHITECTURES.get(self.platform, (".*", ()))
        if self.arch and not re.fullmatch(pattern, self.arch):
            raise Misplaced("arch", unknown(f"{self.platform} arch", self.arch, examples))
        most = max(self.world_sizes, default=1)
        if (
            self.platform in ("cuda", "rocm")
            and most > self.device_count
            and not self.share_devices
        ):
            message = f"{most} ranks need `devices: {most}`, or `share_devices: true`"
            raise Misplaced("world_sizes", message)
        registry.load()
        known = {n for _, name in registry.PROVIDERS for n in (name, name.partition(".")[0])}
        for name in set(self.require) - known:
            # Any other name may belong to a plug-in that is given on the command line.
            if not self.plugins and difflib.get_close_matches(name, known, cutoff=0.75):
                raise Misplaced("require", unknown("provider", name, known))
        return self

    @property
    def device_count(self) -> int:
        return self.devices if isinstance(self.devices, int) else len(self.devices)


class MatrixFile(Section):
    defaults: Settings = Settings()
    targets: Annotated[dict[Name, Settings], Field(min_length=1)]


@dataclass(frozen=True)
class Matrix:
    path: Path
    targets: dict[str, Target]

    def target(self, name: str) -> Target:
        if name not in self.targets:
            raise UsageError(f"{self.path}: " + unknown("target", name, [*self.targets, "local"]))
        return self.targets[name]


def load_matrix(path: Path) -> Matrix:
    document = Document(path)
    data: Any = document.data
    if isinstance(data, dict):  # Keys that start with x- or a dot only hold anchors.
        data = {key: value for key, value in data.items() if not key.startswith(("x-", "."))}
    document.validate(MatrixFile, data)
    defaults = data.get("defaults") or {}
    targets = {}
    for name, own in data["targets"].items():
        if name in RESERVED_NAMES:
            raise document.error(("targets", name), f"{name!r} is a built-in name; choose another")
        env = (defaults.get("env") or {}) | (own.get("env") or {})
        targets[name] = document.validate(Target, defaults | own | {"env": env}, ("targets", name))
    return Matrix(path, targets)


def json_schema() -> dict[str, Any]:
    return MatrixFile.model_json_schema() | {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "accel-bench matrix",
        "patternProperties": {r"^(x-|\.)": {}},
    }
