"""Puts into words which sizes fail."""

from collections.abc import Mapping

PROBED_SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 32, 33, 64, 128, 129)


def rule_for(fails: Mapping[int, bool]) -> str | None:
    """The simplest rule that fits every size that was tried, if some passed and one fits."""
    failing = sorted(size for size, failed in fails.items() if failed)
    passing = sorted(size for size, failed in fails.items() if not failed)
    if not failing or not passing:
        return None
    if len(failing) == 1 and passing[-1] > failing[0]:
        return f"is {failing[0]}, of the sizes tried"
    if passing[-1] < failing[0]:
        exact = passing[-1] == failing[0] - 1
        return f"is at least {failing[0]}" if exact else f"is more than {passing[-1]}"
    if failing[-1] < passing[0]:
        return f"is less than {passing[0]}"
    for modulus in (2, 4, 8, 16, 32, 64, 128):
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
    return None
