"""The sizes of messages that matter to every collective."""

from bench.model.cases import Sample


def message_sizes(**params: int) -> list[Sample]:
    """Flat messages on and around the sizes at which collectives change algorithm."""
    limits = (20_480, 40_960, 81_920, 1 << 17, 1 << 18)
    return [Sample((limit + step,), {**params}) for limit in limits for step in (-8, 0, 1, 8)]
