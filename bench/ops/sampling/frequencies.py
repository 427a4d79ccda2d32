"""Which tokens a sampler may draw, and a test of how often it draws them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from bench.lazy import torch
from bench.numerics.formats import FLOAT32
from bench.ops.checks import Comparison, Expected, Position

FALSE_ALARM = 1e-15
"""The most that the chance can be that one comparison fails a correct sampler."""
BINS = 16
GRAIN = 2.0**-20
"""The chance that a row's event may be off by, since a uniform number has only so many bits."""


class Candidates(NamedTuple):
    """The tokens of each row, likeliest first."""

    tokens: torch.Tensor
    weights: torch.Tensor
    allowed: torch.Tensor
    """Some correct sampler keeps it. Ties and float32 leave the edge of the set open."""
    certain: torch.Tensor
    """Every correct sampler keeps it."""
    doubt: torch.Tensor
    """For each row, the error of a sum of probabilities in float32."""


def candidates(logits: torch.Tensor, top_k: torch.Tensor, top_p: torch.Tensor) -> Candidates:
    """Top-k comes first, and top-p counts the mass that it leaves. `logits` are finite or -inf."""
    ordered, tokens = logits.sort(descending=True, stable=True)
    peak, live = ordered[:, :1], ordered > -math.inf
    weights = (ordered - peak).exp_()
    # A sampler may compare probabilities, in which logits as close as this cannot be told apart.
    blur = (ordered.abs() + peak.abs() + 4).mul_(8 * FLOAT32.unit).masked_fill_(~live, 0)
    surely_ahead = torch.searchsorted(-ordered, -(ordered + blur))
    maybe_ahead = torch.searchsorted(-ordered, -(ordered - blur), right=True)
    allowed, certain = live & (surely_ahead < top_k), live & (maybe_ahead <= top_k)

    mass = torch.nn.functional.pad(weights.cumsum(-1), (1, 0))
    count = allowed.sum(-1, keepdim=True)
    least, most = mass.gather(-1, top_k), mass.gather(-1, count)
    doubt = 2 * FLOAT32.unit * (count + 8) + (blur * weights).sum(-1, keepdim=True) / least
    allowed &= mass.gather(-1, surely_ahead) < (top_p + doubt) * most
    certain &= mass.gather(-1, maybe_ahead) - weights < (top_p - doubt) * least
    certain[:, 0] |= maybe_ahead[:, 0] == 1
    return Candidates(tokens, weights, allowed, certain, doubt)


PARTITIONS = (
    "among the likeliest {share} of the mass",
    "among the first {share} of the mass, in the vocabulary's order",
    "at or past the last one that the filters must keep",
    "the one that this row drew in the call before",
)


def _partitions(found: Candidates, previous: torch.Tensor) -> Iterator[torch.Tensor]:
    """For each of PARTITIONS, each candidate's bin."""
    chances = found.weights * found.allowed
    chances /= chances.sum(-1, keepdim=True)

    def quantiles(chances: torch.Tensor) -> torch.Tensor:
        # The factor keeps equal chances off the bins' edges, where devices would differ.
        return ((chances.cumsum(-1) - chances) * (BINS * 1.001)).long().clamp_(0, BINS - 1)

    yield quantiles(chances)
    by_token = torch.empty_like(chances).scatter_(-1, found.tokens, chances)
    yield quantiles(by_token).gather(-1, found.tokens)
    ranks = torch.arange(chances.shape[1])
    yield (ranks < found.certain.sum(-1, keepdim=True) - 1) * (BINS - 1)
    yield (found.tokens != previous) * (BINS - 1)


def _chances(found: Candidates, bins: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The least and the most that each row's chance of a token up to each bin can be."""

    def masses(kept: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        each = found.weights.new_zeros(len(bins), BINS).scatter_add_(1, bins, found.weights * kept)
        inside = each.cumsum(-1)
        return inside[:, :-1], inside[:, -1:] - inside[:, :-1]

    (sure_in, sure_out), (open_in, open_out) = masses(found.certain), masses(found.allowed)
    least = (sure_in / (sure_in + open_out)).nan_to_num_(1)
    most = (open_in / (open_in + sure_out)).nan_to_num_(0)
    slack = 2 * found.doubt + GRAIN
    return (least - slack).clamp_(0, 1), (most + slack).clamp_(0, 1)


def surprise(hits: int, rows: int, least: float, most: float) -> float:
    """By Hoeffding's first theorem, so many hits or fewer (or more) have a chance below exp(-this).

    That holds for independent rows with any chances whose mean is between `least` and `most`.
    """
    seen = hits / rows
    mean = min(max(seen, least), most)
    pairs = ((seen, mean), (1 - seen, 1 - mean))
    return rows * sum(a * (math.log(a / b) if b else math.inf) for a, b in pairs if a)


MOST_SURPRISE = math.log(2 * len(PARTITIONS) * (BINS - 1) / FALSE_ALARM)


@dataclass(frozen=True, kw_only=True)
class Drawn(Expected):
    """Each row's token is allowed, and over all rows no event is too rare or too common.

    Where the bound is not finite, a token need only be in the vocabulary.
    """

    allowed: torch.Tensor
    """(rows, vocabulary)"""
    bins: torch.Tensor
    """(rows, vocabulary, partitions)"""
    least: torch.Tensor
    """(rows, partitions, bins - 1)"""
    most: torch.Tensor

    measures_error = False

    @classmethod
    def among(cls, found: Candidates, previous: torch.Tensor, judged: torch.Tensor) -> Drawn:
        def by_token(ranked: torch.Tensor) -> torch.Tensor:
            return torch.empty_like(ranked).scatter_(-1, found.tokens, ranked)

        bins, chances = [], []
        for partition in _partitions(found, previous):
            bins.append(by_token(partition.to(torch.uint8)))
            chances.append(_chances(found, partition))
        least, most = (torch.stack(ends, 1) for ends in zip(*chances, strict=True))
        likeliest = found.tokens[:, 0].double()
        return cls(
            likeliest,
            torch.zeros_like(likeliest).masked_fill_(~judged, math.inf),
            "int32",
            allowed=by_token(found.allowed),
            bins=torch.stack(bins, -1),
            least=least,
            most=most,
        )

    def ready(self) -> Expected:
        return self

    def compare(self, got: torch.Tensor) -> Comparison:
        judged, rows = self.bound.isfinite(), torch.arange(len(got), device=got.device)
        tokens = got.long().clamp(0, self.allowed.shape[1] - 1)
        wrong = (tokens != got) | (judged & ~self.allowed[rows, tokens])
        if wrong.any():
            return Comparison(wrong.double(), wrong)
        if not (count := int(judged.sum())):
            return Comparison(share=0.0)
        hits = self.bins[rows, tokens][judged, :, None] <= torch.arange(BINS - 1, device=got.device)
        figures = hits.sum(0), self.least[judged].mean(0), self.most[judged].mean(0)
        events = list(zip(*(each.flatten().tolist() for each in figures), strict=True))
        surprises = [surprise(seen, count, least, most) for seen, least, most in events]
        worst = max(surprises)
        if worst <= MOST_SURPRISE:
            return Comparison(share=worst / MOST_SURPRISE)
        partition, last_bin = divmod(surprises.index(worst), BINS - 1)
        seen, least, most = events[surprises.index(worst)]
        event = PARTITIONS[partition].format(share=f"{last_bin + 1}/{BINS}")
        usual = f"{least * count:.0f} to {most * count:.0f}"
        words = f"each is allowed, but in {seen} of {count} rows it is {event}; expected {usual}"
        return Comparison(judged * (worst / MOST_SURPRISE), judged, jointly=words)

    def wanted(self, at: Position) -> str:
        if not self.bound[at].isfinite():
            return f"any token below {self.allowed.shape[1]}"
        tokens = self.allowed[at].nonzero().flatten().tolist()
        more = f" and {len(tokens) - 8} more" if len(tokens) > 8 else ""
        return f"one of {tokens[:8]}{more}"
