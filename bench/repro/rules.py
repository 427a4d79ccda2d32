"""Puts into words which sizes fail."""

from collections.abc import Mapping
from itertools import combinations

PROBED_SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 32, 33, 64, 128, 129)
MODULI = (2, 4, 8, 16, 32, 64, 128)


def sizes_to_probe(failing: int) -> list[int]:
    sizes = {*PROBED_SIZES, failing - 1, failing + 1, 2 * failing}
    if failing > PROBED_SIZES[-1]:
        # The path for large inputs may be wrong only in its tail.
        sizes |= {(failing // modulus + 1) * modulus for modulus in MODULI}
    return sorted(size for size in sizes if size > 0)


def _threshold(passing: list[int], first_failing: int) -> str:
    below = max(size for size in passing if size < first_failing)
    return f"is at least {first_failing}" if below == first_failing - 1 else f"is more than {below}"


def rule_for(fails: Mapping[int, bool]) -> str | None:
    """The simplest rule that fits every size that was tried, if some passed and one fits."""
    failing = sorted(size for size, failed in fails.items() if failed)
    passing = sorted(size for size, failed in fails.items() if not failed)
    if not failing or not passing:
        return None
    if len(failing) == 1 and passing[-1] > failing[0]:
        return f"is {failing[0]}, of the sizes tried"
    if passing[-1] < failing[0]:
        return _threshold(passing, failing[0])
    if failing[-1] < passing[0]:
        return f"is less than {passing[0]}"
    for modulus in MODULI:
        # A size below the modulus may take another path altogether.
        if all(size % modulus for size in failing) and all(
            size % modulus == 0 or size < min(modulus, failing[0]) for size in passing
        ):
            return f"is not a multiple of {modulus}"
        rest = failing[0] % modulus
        if all((size % modulus == rest) == failed for size, failed in fails.items()):
            return (
                f"leaves {rest} when divided by {modulus}"
                if rest
                else f"is a multiple of {modulus}"
            )
    for fine, coarse in combinations(MODULI, 2):  # A check for whole tiles that asks too little.
        if failing == [size for size in sorted(fails) if size % fine == 0 and size % coarse]:
            return f"is a multiple of {fine} and not of {coarse}"
    if passing[0] < failing[0]:
        for modulus in MODULI:
            if all(fails[size] == bool(size % modulus) for size in fails if size >= failing[0]):
                return f"{_threshold(passing, failing[0])} and not a multiple of {modulus}"
    return None
