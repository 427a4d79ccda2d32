"""Temporary folders that go away even when their process is killed."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_JANITOR = 'exec 3<&0; { read -r _ <&3; rm -rf -- "$0" || { sleep 1; rm -rf -- "$0"; }; } &'
"""It detaches itself. Its input ends when this process and all that it forked have gone."""


@contextmanager
def scratch_folder(parent: Path | None = None, prefix: str = "accel-bench-") -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).absolute()
    with subprocess.Popen(
        ["/bin/sh", "-c", _JANITOR, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": "/usr/bin:/bin"},
        start_new_session=True,
    ) as janitor:
        janitor.wait()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
