"""The set that a sampler may draw from, and the test of its frequencies."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.ops.sampling.frequencies import MOST_SURPRISE, Drawn, candidates, surprise

logits = st.lists(st.sampled_from([-math.inf, -2.0, 0.0, 0.5, 3.0]), min_size=1, max_size=6)


def kept(row, order, k, p):
    """By a sampler that breaks ties in this order."""
    best = [token for token in order[:k] if row[token] > -math.inf]
    masses = [math.exp(row[token]) for token in best]
    return {token for n, token in enumerate(best) if sum(masses[:n]) < p * sum(masses)}


@settings(max_examples=60)
@given(logits.filter(lambda row: max(row) > -math.inf), st.integers(1, 6), st.floats(1e-6, 1))
def test_any_way_to_break_ties_keeps_the_certain_and_only_the_allowed(row, k, p):
    k = min(k, len(row))
    found = candidates(
        *(torch.tensor([x], dtype=t) for x, t in ((row, float), ([k], int), ([p], float)))
    )
    allowed, certain = (set(found.tokens[mask].tolist()) for mask in (found.allowed, found.certain))
    order = sorted(range(len(row)), key=lambda token: -row[token])
    backwards = sorted(order, key=lambda token: (-row[token], -token))
    all_ties = sum(logit >= row[order[k - 1]] for logit in row)
    for way in (kept(row, order, k, p), kept(row, backwards, k, p), kept(row, order, all_ties, p)):
        assert certain <= way <= allowed


def test_without_ties_the_set_is_exact():
    row = torch.tensor([[0.1, 0.4, 0.2, 0.05, 0.25]], dtype=torch.float64).log()
    found = candidates(row, torch.tensor([[4]]), torch.tensor([[0.68]]))
    assert found.tokens[found.allowed].tolist() == found.tokens[found.certain].tolist() == [1, 4]


@pytest.mark.parametrize(("rows", "chance"), [(40, 0.5), (300, 0.03), (900, 0.8)])
def test_a_count_is_refused_less_often_than_stated(rows, chance):
    refused = [n for n in range(rows + 1) if surprise(n, rows, chance, chance) > MOST_SURPRISE]
    exact = sum(math.comb(rows, n) * chance**n * (1 - chance) ** (rows - n) for n in refused)
    assert exact <= 2 * math.exp(-MOST_SURPRISE)
    assert refused or rows == 40


def test_a_tenth_too_many_of_one_token_is_told_in_words():
    rows = torch.zeros(1 << 14, 2, dtype=torch.float64)
    each = torch.ones(len(rows), 1, dtype=torch.int64)
    check = Drawn.among(candidates(rows, 2 * each, 1.0 * each), -each, each[:, 0] > 0)
    assert check.compare((torch.arange(len(rows)) % 2).double()).wrong is None
    found = check.compare((torch.arange(len(rows)) % 20 < 9).double())
    assert found.wrong.all()
    assert "in 9009 of 16384 rows" in found.jointly
