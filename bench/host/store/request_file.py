"""request.json: the command line that started a target's run."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from bench.host.config.overrides import DEFAULT_MATRIX, Overrides
from bench.host.config.request import Request, resolve
from bench.host.store.decoding import convert, decode
from bench.host.store.folders import write_atomically
from bench.host.store.migration import upgraded_selection
from bench.model.errors import UsageError, unknown
from bench.model.job import Job


@dataclass(frozen=True)
class StoredRequest:
    """The matrix is not kept, since it may hold secrets."""

    target: str
    overrides: Overrides
    selection: dict[str, Any]
    only: Sequence[str] | None
    external: Sequence[str]


def store_request(request: Request, folder: Path) -> None:
    overrides = request.overrides
    if request.target and not overrides.matrix:
        overrides = replace(overrides, matrix=DEFAULT_MATRIX)
    stored = StoredRequest(
        request.name, overrides, dict(request.job_options), request.only, request.external
    )
    text = json.dumps(
        asdict(stored), indent=2, default=lambda p: str(p.absolute() if p.exists() else p)
    )
    write_atomically(folder / "request.json", text + "\n")


def stored_mounts(folder: Path) -> Sequence[Path]:
    """The working copies that the target in this folder ran with. A merged run names none."""
    try:
        return decode(StoredRequest, (folder / "request.json").read_bytes()).overrides.mounts
    except (OSError, ValueError):
        return ()


def stored_request(
    folder: Path, overrides: Overrides, name: str | None = None, **job_options: Any
) -> Request:
    """What was asked of the target in this folder. The arguments take precedence."""
    path = folder / "request.json"
    try:
        stored = decode(StoredRequest, path.read_bytes())
        earlier = upgraded_selection(stored.selection)
        for key in earlier.keys() - Job.__dataclass_fields__.keys():
            raise ValueError(unknown("option", key, Job.__dataclass_fields__))
        job = convert(Job, earlier)
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} does not say how the run was started: {error}") from error
    given = {key: value for key, value in vars(overrides).items() if value not in (None, ())}
    (request,) = resolve(
        [name or stored.target],
        replace(stored.overrides, **given),
        **{key: getattr(job, key) for key in earlier} | job_options,
    )
    offered = request.target.external if request.target else {}
    external = [suite for suite in stored.external if suite in offered]
    return replace(request, only=stored.only, external=external)
