"""Sampling: planted faults and correct variants."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bench.lazy import torch
from bench.providers.pytorch.sampling import race
from bench.selftest.catalogue import correct, fault
from bench.selftest.parts import as_if_dense

if TYPE_CHECKING:
    from torch import Tensor

OP = "sample"
TILE = 1024


@dataclass(frozen=True)
class Sampler:
    """Filters by thresholds, so that it keeps all of a tie, and draws in the vocabulary's order."""

    by_race: bool = False
    """Otherwise one uniform number picks the token from the running sum."""
    mistake: str = ""

    def __call__(self, logits: Tensor, top_k: Tensor, top_p: Tensor, tokens: Tensor) -> None:
        logits = self._loaded(logits)
        drawn = self._draw(self._filtered(logits, top_k.long()[:, None], top_p[:, None]))
        if self.mistake == "nan_picks_a_lane_past_the_end":
            drawn = drawn.masked_fill(
                logits.isnan().all(-1), logits.shape[1] // TILE * TILE + TILE - 1
            )
        if self.mistake == "no_winner_gives_minus_one":
            drawn = drawn.masked_fill(logits.isnan().any(-1), -1)
        tokens.copy_(drawn % 65536 if self.mistake == "tokens_of_16_bits" else drawn)

    def _loaded(self, logits: Tensor) -> Tensor:
        mistake = self.mistake
        logits = (as_if_dense(logits) if mistake == "storage_order" else logits).float()
        columns = torch.arange(logits.shape[1], device=logits.device)
        if mistake == "last_tile_dropped" and len(columns) > TILE:
            return logits.masked_fill(columns >= len(columns) // TILE * TILE, -math.inf)
        if mistake == "splits_reach_128k":
            return logits.masked_fill(columns >= 128 * TILE, -math.inf)
        if mistake == "masked_logits_become_finite":
            return logits.masked_fill(logits == -math.inf, -9)
        if mistake == "nan_reaches_the_next_row":
            return logits + 0 * logits.roll(1, 0).nan_to_num(math.nan, 0, 0)
        return logits * (1.1 if mistake == "temperature_off_by_a_tenth" else 1)

    def _filtered(self, logits: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
        """Each token's chance, times any factor."""
        mistake = self.mistake
        if mistake == "first_row_lends_its_filters":
            top_k, top_p = top_k[:1].expand_as(top_k), top_p[:1]
        top_k = top_k + {"keeps_one_more": 1, "keeps_one_fewer": -1}.get(mistake, 0)
        ordered = logits.sort(descending=True).values
        cut = ordered.gather(1, (top_k - 1).clamp(0, logits.shape[1] - 1))
        chances = ordered.masked_fill(ordered < cut, -math.inf).softmax(-1)
        if mistake == "top_p_of_the_whole_mass":
            chances = ordered.softmax(-1)
        ahead = chances.cumsum(-1) - chances * (mistake != "crossing_token_dropped")
        last = (ahead < top_p).sum(-1, keepdim=True).clamp_min(1) - 1
        if mistake == "least_of_few_dropped":
            live = (logits > -math.inf).sum(-1, keepdim=True)
            last = last.where(live >= top_k, torch.minimum(last, (live - 2).clamp_min(0)))
        if mistake == "nucleus_of_one_tile":
            last = last.where(top_p == 1, last.clamp_max(TILE - 1))
        cut = torch.maximum(cut, ordered.gather(1, last))
        return (logits - ordered[:, :1]).exp().masked_fill(logits < cut, 0)

    def _draw(self, chances: Tensor) -> Tensor:
        if self.by_race:
            return race(chances)
        if self.mistake == "uniform_noise_for_exponential":
            return (chances * torch.rand_like(chances)).argmax(-1)
        fixed = self.mistake == "same_seed_in_each_call"
        generator = torch.Generator(chances.device).manual_seed(1) if fixed else None
        uniform = torch.rand(len(chances), 1, generator=generator, device=chances.device)
        if self.mistake == "one_number_for_all_rows":
            uniform = uniform[:1]
        sums = chances.double().cumsum(-1)
        if self.mistake == "running_sum_stalls":
            sums = sums.clamp_max(256 * chances.mean(-1, keepdim=True).double())
        return (sums <= uniform * sums[:, -1:]).sum(-1).clamp_max(chances.shape[1] - 1)


correct(OP, "by_running_sum", Sampler())
correct(OP, "by_race", Sampler(by_race=True))
for kind, mistake, where in (
    (16, "temperature_off_by_a_tenth", "65537x4"),
    (1, "uniform_noise_for_exponential", "2048x37"),
    (1, "top_p_of_the_whole_mass", "1024x50"),
    (1, "running_sum_stalls", "128x2051"),
    (2, "nan_picks_a_lane_past_the_end", "67x1031.*broken"),
    (2, "no_winner_gives_minus_one", "67x1031.*broken"),
    (2, "nan_reaches_the_next_row", "67x1031.*broken"),
    (2, "masked_logits_become_finite", "67x1031.*few"),
    (3, "tokens_of_16_bits", "5x128256"),
    (4, "keeps_one_more", "2048x37.*k4"),
    (4, "keeps_one_fewer", "2048x37.*k4"),
    (4, "crossing_token_dropped", "1024x50"),
    (4, "least_of_few_dropped", "2048x37.*few"),
    (4, "last_tile_dropped", "67x1031.*few"),
    (4, "splits_reach_128k", "4x201088"),
    (4, "nucleus_of_one_tile", "96x16411"),
    (5, "storage_order", r"logits\.sliced"),
    (7, "first_row_lends_its_filters", "67x1031"),
    (8, "same_seed_in_each_call", "blank.*twice"),
    (8, "one_number_for_all_rows", "2048x37"),
):
    fault(kind, OP, mistake, Sampler(mistake=mistake), where)
