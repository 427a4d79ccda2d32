"""Planted faults that `--suite full` must catch, and correct variants that it must pass."""

from bench.selftest import (  # noqa: F401
    activation,
    attention,
    cache,
    collective_matmul,
    compiler,
    device,
    exchanges,
    matmul,
    norm,
    quant,
    reductions,
    rotary,
    routing,
)
from bench.selftest.catalogue import FAULTS, KINDS

__all__ = ["FAULTS", "KINDS"]
