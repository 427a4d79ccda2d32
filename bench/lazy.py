"""`torch` for modules that the host also imports, to list cases where no torch is installed.

The runner imports torch first, so inside a rank this is the real module and Dynamo can trace it.
"""

import importlib
import sys
from typing import TYPE_CHECKING


class _Deferred:
    def __getattr__(self, name: str) -> object:
        return getattr(importlib.import_module("torch"), name)


if TYPE_CHECKING:
    import torch
else:
    torch = sys.modules.get("torch") or _Deferred()

__all__ = ["torch"]
