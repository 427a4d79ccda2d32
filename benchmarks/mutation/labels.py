"""The mutants that were read and found to behave as the original does, each with the reason."""

import tomllib
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks.mutation.rules import Mutant, Source

FILE = Path(__file__).with_name("equivalent.toml")


def reasons(
    sources: Mapping[str, Source], mutants: Iterable[Mutant], file: Path = FILE
) -> dict[str, str]:
    """By a mutant's id. Labels name lines, so those of another version of a kernel are void."""
    kernels, found = tomllib.loads(file.read_text()), {}
    for mutant in mutants:
        labels, source = kernels.get(mutant.kernel, {}), sources[mutant.kernel]
        if labels.get("source") == f"{source.first_line}:{source.digest}":
            for label in labels["equivalent"]:
                if any(fnmatchcase(mutant.id, f"{mutant.kernel}:{p}") for p in label["mutants"]):
                    found[mutant.id] = label["reason"]
    return found
