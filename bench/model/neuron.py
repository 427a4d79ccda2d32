"""How Neuron chips divide into ranks."""

import os

_RANK_COUNTS = {"inf2": (1, 2, 4, 8), "trn1": (1, 2, 8)}
_RANK_COUNTS_FROM_TRN2 = (1, 4, 16)


def has_logical_cores(arch: str) -> bool:
    return arch not in ("", "inf2", "trn1")


def cores_per_logical_core() -> int:
    return int(os.environ.get("NEURON_LOGICAL_NC_CONFIG", "2"))


def cores_per_chip(arch: str) -> int:
    """A rank takes one."""
    return 8 // cores_per_logical_core() if has_logical_cores(arch) else 2


def rank_counts(arch: str) -> tuple[int, ...]:
    """The smallest world sizes for which AWS documents collectives."""
    return _RANK_COUNTS.get(arch or "trn1", _RANK_COUNTS_FROM_TRN2)
