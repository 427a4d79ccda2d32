"""What a case is, and how it is named."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

from bench.model.parameters import spell

DTYPES = ("float16", "bfloat16", "float32")
SERVING_ORDER = ("bfloat16", "float16", "float32")
"""Models are served in the first of these that a provider takes."""
DTYPE_SPELLINGS = {"fp16": "float16", "half": "float16", "bf16": "bfloat16", "fp32": "float32"}
COMPILED_MODES = ("compile", "compile-dynamic", "reduce-overhead")
MODES = ("eager", *COMPILED_MODES, "graph", "opcheck")
PLATFORMS = ("cpu", "cuda", "rocm", "neuron", "xla-cpu")
SUITES = ("smoke", "upstream", "full", "models", "explore", "perf")

WHOLE_NUMBER_PATTERNS = ("exact", "swing")
SPLITS = ("halves", "alternate")

Shape = tuple[int, ...]


def serving_dtype(dtypes: Iterable[str]) -> str:
    return min(dtypes, key=SERVING_ORDER.index)


@dataclass(frozen=True)
class Sample:
    """One input to an op, and the way it is presented."""

    shape: Shape
    params: dict[str, Any] = field(default_factory=dict)
    """The op's parameters, in call order: numbers, words, None, or flat tuples of them."""
    values: str = "normal"
    aim: str = ""
    """The argument that gets the value pattern; the first one if empty."""
    layouts: dict[str, str] = field(default_factory=dict)
    """Arguments that are not dense."""
    tiled: bool = False
    """The rows repeat, so that a very large input needs only a small oracle."""
    split: str = ""
    """How the ranks divide into two process groups; the whole world if empty."""
    sequence: str = ""
    """The calls that are made; the mode's own sequence if empty."""
    calls: int = 0
    """Stop the sequence after this many calls. Only the shrinker does."""
    spliced: bool = False
    """Large tensors are put together on the device, from pieces of a short random pool."""
    models: dict[str, list[int]] = field(default_factory=dict, compare=False, repr=False)
    """The served models that make this call, each with its degrees. They are no part of an id."""

    def __init__(
        self,
        shape: Shape,
        params: dict[str, Any] | None = None,
        values: str = "normal",
        aim: str = "",
        layouts: dict[str, str] | None = None,
        tiled: bool = False,
        split: str = "",
        sequence: str = "",
        calls: int = 0,
        spliced: bool = False,
        models: dict[str, list[int]] | None = None,
    ) -> None:
        # A frozen dataclass's own takes three times as long, and one plan makes a million samples.
        own = vars(self)
        own["shape"], own["params"] = shape, {} if params is None else params
        own["values"], own["aim"], own["layouts"] = values, aim, {} if layouts is None else layouts
        own["tiled"], own["split"], own["sequence"], own["calls"] = tiled, split, sequence, calls
        own["spliced"], own["models"] = spliced, {} if models is None else models

    @cached_property
    def name(self) -> str:
        """A field that has its default adds nothing, so that a new field renames no case."""
        parts = [
            "x".join(map(str, self.shape)),
            f"{self.values}.{self.aim}" if self.aim else self.values,
            *(spell(name, value) for name, value in self.params.items()),
            *(f"{name}.{layout}" for name, layout in self.layouts.items()),
            "tiled" if self.tiled else "",
            "spliced" if self.spliced else "",
            self.split,
            self.sequence,
            f"first{self.calls}" if self.calls else "",
        ]
        return "-".join(filter(None, parts))

    @property
    def whole_numbers(self) -> bool:
        return self.values in WHOLE_NUMBER_PATTERNS

    def resized(self, axis: int, size: int) -> "Sample":
        shape = list(self.shape)
        shape[axis] = size
        return replace(self, shape=tuple(shape))

    def groups(self, world_size: int) -> list[list[int]]:
        """The global ranks of each process group."""
        ranks = list(range(world_size))
        if self.split == "halves":
            return [ranks[: world_size // 2], ranks[world_size // 2 :]]
        if self.split == "alternate":
            return [ranks[::2], ranks[1::2]]
        return [ranks]


Cell = tuple[str, str, int, Sample]
"""A case without its op and provider: dtype, mode, world size, sample."""


class Origin(StrEnum):
    """Why a case is in a run. It is no part of the id."""

    EXACT = ""
    """It is wanted just as it is: a model's call, or a case that was asked for."""
    PROBE = "probe"
    """Of a fixed suite. It may move to what a provider takes."""
    MOVED = "moved"
    """It stands in for a case that the provider refused."""
    DRAWN = "drawn"
    CARRIED = "carried"
    """It was drawn on an earlier night, and was red."""

    @property
    def by_chance(self) -> bool:
        """Whether the next run may well not have the case."""
        return self in (Origin.MOVED, Origin.DRAWN, Origin.CARRIED)


@dataclass(frozen=True)
class Case:
    op: str
    provider: str
    dtype: str
    mode: str
    world_size: int
    sample: Sample
    origin: Origin = field(default=Origin.EXACT, compare=False)

    @cached_property
    def id(self) -> str:
        axes = (self.op, self.provider, self.dtype, self.mode, f"tp{self.world_size}")
        return "/".join((*axes, self.sample.name))

    @property
    def group_size(self) -> int:
        size = self.world_size
        return len(self.sample.groups(size)[0]) if self.sample.split else size

    @property
    def timed(self) -> bool:
        """Whether its speed is measured, once it has passed."""
        return self.sample.sequence == "timed"

    def to_json(self) -> dict[str, Any]:
        sample = {f.name: value for f in fields(Sample) if (value := getattr(self.sample, f.name))}
        axes = {f.name: getattr(self, f.name) for f in fields(self)}
        return axes | {"sample": sample}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Case":
        sample = dict(data["sample"])
        params = {
            k: tuple(v) if isinstance(v, list) else v for k, v in sample.get("params", {}).items()
        }
        sample |= {"shape": tuple(sample["shape"]), "params": params}
        axes = {f.name: data[f.name] for f in fields(cls) if f.compare and f.name != "sample"}
        return cls(**axes, sample=Sample(**sample), origin=Origin(data.get("origin", "")))
