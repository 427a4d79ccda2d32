"""What a case is, and how it is named."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property

DTYPES = ("float16", "bfloat16", "float32")
DTYPE_SPELLINGS = {"fp16": "float16", "half": "float16", "bf16": "bfloat16", "fp32": "float32"}
COMPILED_MODES = ("compile", "compile-dynamic", "reduce-overhead")
MODES = ("eager", *COMPILED_MODES, "graph", "opcheck")
PLATFORMS = ("cpu", "cuda", "rocm", "neuron", "xla-cpu")
SUITES = ("smoke", "upstream", "full", "perf")

Shape = tuple[int, ...]


def _spelled(number: float) -> str:
    """Six digits, or as many as it takes for the text to mean this number alone."""
    short = f"{number:g}"
    return short if float(short) == number else repr(number)


def format_1_id(case_id: str) -> str:
    """The id as run folders of format 1 spell it, with every parameter cut to six digits."""
    stem, slash, name = case_id.rpartition("/")
    shape, dash, traits = name.partition("-")
    long_number = r"(?=[\d.]{7})\d+(\.\d+)?(e[-+]\d+)?"
    return stem + slash + shape + dash + re.sub(long_number, lambda n: f"{float(n[0]):g}", traits)


@dataclass(frozen=True)
class Sample:
    """One input to an op, and the way it is presented."""

    shape: Shape
    params: dict[str, int | float] = field(default_factory=dict)
    """The op's scalar arguments, in call order."""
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

    @cached_property
    def name(self) -> str:
        parts = [
            "x".join(map(str, self.shape)),
            f"{self.values}.{self.aim}" if self.aim else self.values,
            *(f"{name}{_spelled(value)}" for name, value in self.params.items()),
            *(f"{name}.{layout}" for name, layout in self.layouts.items()),
            "tiled" if self.tiled else "",
            self.split,
            self.sequence,
            f"first{self.calls}" if self.calls else "",
        ]
        return "-".join(filter(None, parts))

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


@dataclass(frozen=True)
class Case:
    op: str
    provider: str
    dtype: str
    mode: str
    world_size: int
    sample: Sample

    @cached_property
    def id(self) -> str:
        axes = (self.op, self.provider, self.dtype, self.mode, f"tp{self.world_size}")
        return "/".join((*axes, self.sample.name))

    @property
    def group_size(self) -> int:
        return len(self.sample.groups(self.world_size)[0])
