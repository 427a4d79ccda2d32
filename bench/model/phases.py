"""What a rank tells its lane that it is doing. Each phase has a deadline of its own."""

from enum import StrEnum


class Phase(StrEnum):
    CASE = "case"
    NEXT_CALLS = "next calls"
    """A long sequence of calls is getting on."""
    START_UP = "start-up"
    SETUP = "setup"
    FIRST_CALL = "first call"
    COMPILATION = "compilation"
    LARGE_INPUT = "large input"
    JUDGING = "judging"
