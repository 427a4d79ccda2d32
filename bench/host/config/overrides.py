"""The command line's changes to the targets of a matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

DEFAULT_MATRIX = Path("matrix.yaml")


@dataclass(frozen=True)
class Overrides:
    matrix: Path | None = None
    base: str | None = None
    wheelhouse: Path | None = None
    ca_bundle: Path | None = None
    python: Path | None = None
    platform: str | None = None
    mounts: Sequence[Path] = ()
    known_failures: Sequence[Path] = ()
    retries: int | None = None

    def arguments(self) -> list[str]:
        """As words of a command line, without those that cannot change a case's result."""
        single = ("matrix", "base", "wheelhouse", "ca_bundle", "python", "platform")
        pairs = [
            *((name, getattr(self, name)) for name in single),
            *(("mount", path) for path in self.mounts),
        ]
        return [w for name, v in pairs if v for w in (f"--{name.replace('_', '-')}", str(v))]
