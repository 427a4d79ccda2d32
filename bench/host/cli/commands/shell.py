"""`bench shell`."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from bench.host.backends import containers_of
from bench.host.config.overrides import Overrides
from bench.host.config.request import resolve


def shell(
    target: str, overrides: Overrides, plugins: Sequence[Path], command: Sequence[str]
) -> int:
    (request,) = resolve([target], overrides, plugins=plugins)
    files = list(map(Path, request.job.plugins))
    return containers_of(request).shell(command, files, partial(print, file=sys.stderr))
