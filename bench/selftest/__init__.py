"""Planted faults that `--suite full` must catch, and correct variants that it must pass."""

from bench.selftest import (  # noqa: F401
    cache,
    compiler,
    departures,
    device,
    formulas,
    layer_faults,
    layer_variants,
    memory,
    ranks,
    sizes,
    values,
    variants,
)
from bench.selftest.catalogue import FAULTS, KINDS, is_likely_red

__all__ = ["FAULTS", "KINDS", "is_likely_red"]
