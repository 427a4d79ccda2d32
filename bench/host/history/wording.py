"""Findings in words, for the terminal and the page alike."""

from collections.abc import Sequence

from bench.host.history.findings import Cause, Onset, Slowdown, Suspect
from bench.model.words import MOST_NAMED, counted


def listed(names: Sequence[str]) -> str:
    if len(names) > MOST_NAMED:
        names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def spot_name(host: str, device: str | None) -> str:
    return f"{device} of {host}" if device else f"host {host}"


def suspect_name(suspect: Suspect) -> str:
    return " or ".join([spot_name(suspect.host, suspect.device), *suspect.together_with])


def state_text(cause: Cause) -> str:
    first = cause.since.night
    spell = f"on {first}" if first == cause.last_red else f"from {first} to {cause.last_red}"
    excused = f", and excused as known until {cause.known_until}" if cause.known_until else ""
    return {
        "red": f"red since {first}{excused}",
        "unchecked": f"red since {first}{excused}; not checked after {cause.last_red}",
        "known": f"failing since {first}, and excused as known",
        "replaced": f"failed {spell}; from {cause.mended} its cases fail of another cause",
        "mended": f"failed {spell}; passed again on {cause.mended}",
    }[cause.state]


def onset_text(onset: Onset) -> str:
    """What came before. The changes follow it."""
    if not onset.compared_with:
        return "no earlier night ran these cases, so it may be older"
    text = {
        "passed": f"last green on {onset.compared_with}",
        "failed otherwise": f"red of another cause on {onset.compared_with}",
        "never ran": f"these cases had never run; the night before was {onset.compared_with}",
    }[onset.before]
    if onset.before == "failed otherwise":
        text += f" (last green on {onset.last_green})" if onset.last_green else " (never green)"
    if onset.unchecked_between:
        text += f", then not run on {counted(onset.unchecked_between, 'night')}"
    return f"{text}; {'since then, this changed:' if onset.changes else 'nothing recorded changed'}"


def times_text(*us: float) -> str:
    return " -> ".join(f"{each:,.0f}" if each >= 1000 else f"{each:.4g}" for each in us) + " us"


def slowdown_text(slowdown: Slowdown) -> str:
    when = f"since {slowdown.night}"
    if slowdown.gradual:
        when = f"little by little since {slowdown.compared_with}"
    before, after = slowdown.before_us, slowdown.after_us
    return (
        f"{counted(len(slowdown.cases), 'case')} slower {when}, "
        f"by up to {after / before - 1:.0%} ({times_text(before, after)})"
    )
