from hypothesis import given
from hypothesis import strategies as st

from bench.runner.supervisor.batches import BATCHES_PER_LANE, Batch, Priority, spread


def batches_of(sizes):
    return [
        Batch(f"op{number}", "torch", None, Priority.PLAIN, list(range(size)), False)
        for number, size in enumerate(sizes)
    ]


def cases_of(batches):
    return [(batch.op, case) for batch in batches for case in batch.cases]


@given(st.lists(st.integers(1, 200), max_size=30), st.integers(2, 8))
def test_spreading_keeps_the_cases_in_order_and_has_work_for_every_lane(sizes, lanes):
    batches = batches_of(sizes)
    parts = spread(batches, lanes)
    assert cases_of(parts) == cases_of(batches)
    assert len(parts) == max(len(sizes), min(sum(sizes), BATCHES_PER_LANE * lanes))
    assert all(part.cases for part in parts)


def test_one_lane_takes_its_batches_whole():
    assert spread(batches_of([200, 3]), 1) == batches_of([200, 3])
