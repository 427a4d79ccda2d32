"""Whether reds follow one host or device.

Only like is compared with like: the same cases and seeds, on the same stack, over as many hosts.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bench.host.history.digest import Spot
from bench.host.history.findings import Onset, Suspect
from bench.host.history.ledger import Ledger, Past, Sittings, Trail, each, earliest, latest, union
from bench.host.history.wording import listed, spot_name
from bench.model.words import counted

FEWEST_RED_NIGHTS = 3
FEWEST_GREEN_NIGHTS = 2
FEWEST_BEFORE_A_REPAIR = 5
"""Red nights in a row, where it has passed since. Any flake has a shorter streak some time."""
CHANCE = 0.001
"""A red that comes and goes must keep to one place more faithfully than chance would this often."""
STRAYS = 0.1
"""The share of reds that may lie elsewhere, since any case may flake."""
MOST_CULPRITS = 2
"""Where more hosts have the same fault, it is hardly their cards'."""


class Contrast(NamedTuple):
    """Reds, and the passes that can be held against them."""

    red: Sittings
    green: Sittings


@dataclass(frozen=True)
class Lead:
    spots: tuple[Spot, ...]
    """The evidence fits each of these equally."""
    contrast: Contrast
    pasts: Sequence[Past]
    trail: Trail

    @property
    def cases(self) -> set[str]:
        return {case for past in self.pasts for case in self.trail.pasts[past]}


def _contrast(ledger: Ledger, pasts: Collection[Past]) -> Contrast:
    red, green = 0, 0
    for past in pasts:
        left = past.failed if past.passed else 0
        while left:
            alike = ledger.alike(earliest(left))
            if past.passed & alike and ledger.placement(earliest(left)):
                red, green = red | (past.failed & alike), green | (past.passed & alike)
            left &= ~alike
    return Contrast(red, green & ~red)


def _began_with_a_change(ledger: Ledger, first: Sittings, here: Sittings, passed: Sittings) -> bool:
    before = latest(passed & ledger.of_target[ledger.run(first).target] & (first - 1))
    return bool(before and not before & here & ledger.alike(first))


def _follows(ledger: Ledger, spot: Spot, contrast: Contrast, passed: Sittings) -> bool:
    here = ledger.of_spot[spot]
    red = contrast.red & here
    if ledger.count_nights(red) < FEWEST_RED_NIGHTS:
        return False
    # Passes from before the first red say nothing: whatever broke may have broken everywhere.
    green = contrast.green & ledger.from_night_of(red)
    targets = union(ledger.of_target[ledger.run(sitting).target] for sitting in each(red))
    meanwhile = latest(red) - earliest(red)

    def enough(sittings: Sittings) -> bool:
        return ledger.count_nights(sittings & ~here) >= FEWEST_GREEN_NIGHTS

    if not green & here:
        # Another target may differ in ways that are not recorded, so it cannot outweigh a change.
        return enough(green & targets) or (
            enough(green) and not _began_with_a_change(ledger, earliest(red), here, passed)
        )
    if not enough(green & targets & meanwhile):
        return False
    if not green & here & meanwhile and ledger.count_nights(red) >= FEWEST_BEFORE_A_REPAIR:
        return True
    tries, reds = (contrast.red | green) & targets & ~earliest(red), red.bit_count() - 1
    chance = math.comb((tries & here).bit_count(), reds) / math.comb(tries.bit_count(), reds)
    return red == contrast.red and chance * len(ledger.spots(tries)) <= CHANCE


def _culprits(ledger: Ledger, trail: Trail, pasts: Sequence[Past]) -> list[Lead]:
    if union(past.failed for past in pasts).bit_count() < FEWEST_RED_NIGHTS:
        return []
    contrast, passed = _contrast(ledger, pasts), union(past.passed for past in pasts)
    left, strays = contrast.red, STRAYS * contrast.red.bit_count()
    leads: list[Lead] = []
    while left.bit_count() > strays:
        fewest = (left.bit_count() - strays) / (MOST_CULPRITS - len(leads) or 0.5)
        fits = {
            spot: ((left & here).bit_count(), (contrast.green & ~here).bit_count())
            for spot, here in ledger.of_spot.items()
            if (left & here).bit_count() >= fewest
            and _follows(ledger, spot, Contrast(left, contrast.green), passed)
        }
        if not fits:
            return []
        best = sorted(spot for spot, fit in fits.items() if fit == max(fits.values()))
        here = ledger.of_spot[best[0]]
        best = [spot for spot in best if left & ledger.of_spot[spot] == left & here]
        # A device is named only if its host passes without it.
        spots = tuple(spot for spot in best if not spot[1] or (spot[0], "") not in best)
        following = [past for past in pasts if _contrast(ledger, [past]).red & left & here]
        leads.append(Lead(spots, Contrast(left & here, contrast.green), following, trail))
        left &= ~here
    return leads if len(leads) == 1 or len(ledger.hosts(contrast.green)) > len(leads) else []


def leads_of(ledger: Ledger, trail: Trail) -> list[Lead]:
    """A bad card may spoil other cases each night; and one cause may hold unrelated faults."""
    together = _culprits(ledger, trail, list(trail.pasts))
    if together or len(trail.pasts) == 1:
        return together
    return [lead for past in trail.pasts for lead in _culprits(ledger, trail, [past])]


def suspects(ledger: Ledger, leads: Sequence[Lead]) -> Iterator[Suspect]:
    by_spots = defaultdict(list)
    for lead in leads:
        by_spots[lead.spots].append(lead)
    for (spot, *others), own in sorted(by_spots.items()):
        red = union(lead.contrast.red for lead in own)
        cases = {case for lead in own for case in lead.cases}
        yield Suspect(
            spot[0],
            spot[1] or None,
            [spot_name(*other) for other in others],
            sorted({ledger.run(sitting).target for sitting in each(red)}),
            sorted({lead.trail.title for lead in own}),
            sorted(cases),
            ledger.run(earliest(red)).night,
            ledger.run(red).night,
            evidence(ledger, max(own, key=lambda lead: lead.contrast.red.bit_count())),
        )


def evidence(ledger: Ledger, lead: Lead) -> str:
    (host, device), (red, green) = lead.spots[0], lead.contrast
    here, green = ledger.of_spot[host, device], green & ledger.from_night_of(red)
    tried = counted(ledger.count_nights(red | (green & here)), "night")
    elsewhere = [
        f"other devices of {host}" if name == host and device else name
        for name in ledger.hosts(green & ~here)
    ]
    text = (
        f"From {ledger.run(earliest(red)).night} on, the cases failed there on "
        f"{ledger.count_nights(red)} of {tried}. With the same stack, settings and seeds they "
        f"passed on {listed(elsewhere)} on {counted(ledger.count_nights(green & ~here), 'night')}."
    )
    if later := green & here & -latest(red):
        text += f" They have passed there since, last on {ledger.run(later).night}."
    used = sorted(name for on, name in ledger.spots(red) if on == host and name)
    if used and not device:
        text += f" The devices in use were {listed(used)}."
    return text


def why_unproven(ledger: Ledger, pasts: Sequence[Past], red: Sittings, onset: Onset) -> str:
    """Of reds that no host or device is blamed for. `pasts` cover every target."""
    hosts = ledger.hosts(red)
    if not hosts:
        return ""
    on_all = union(past.failed for past in pasts) & ledger.from_night_of(red)
    placed = [one for one in each(on_all) if ledger.placement(one)]
    common = set.intersection(*(set(ledger.hosts(one)) for one in placed))
    if not common:
        return f"No sign of a bad card: it failed on {listed(ledger.hosts(on_all))}."
    here = union(ledger.of_spot[host, ""] for host in common)
    green = _contrast(ledger, pasts).green & ledger.from_night_of(red)
    where = f"It failed only on {listed(sorted(common))}"
    if nights := ledger.count_nights(green & ~here):
        others = listed(ledger.hosts(green & ~here))
        where += f", and passed on {others} on {counted(nights, 'night')} with the same stack"
    else:
        where += ", but has not passed anywhere else with the same stack since"
    areas = list(dict.fromkeys(change.area for change in onset.changes))
    if areas and onset.before != "never ran":
        return f"No evidence of a bad card: it began with a change of {listed(areas)}. {where}."
    return f"{'Too little' if nights else 'No'} evidence of a bad card. {where}."
