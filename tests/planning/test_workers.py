"""Planning in several processes."""

import gc
import inspect
import os
from dataclasses import fields

import pytest

from bench import registry
from bench.model.cases import Sample
from bench.model.errors import UsageError
from bench.model.job import Job
from bench.planning.plan import make_plan
from bench.planning.workers import for_each_op

OPS = ["add_rms_norm", "all_reduce", "topk_softmax"]


def planned(workers, **selection):
    registry.load()
    job = Job(platform="cpu", ops=OPS, providers=["torch"], draws=5, **selection)
    return make_plan(job, 2, lambda provider: None, workers=workers)


def test_workers_change_nothing_in_a_plan():
    selection = {"suite": "smoke,models,full,explore", "models": ["mixtral-8x7b"]}
    forked, alone = planned(2, **selection), planned(1, **selection)
    assert [case.to_json() for case in forked.cases] == [case.to_json() for case in alone.cases]
    assert forked == alone
    assert {place.op for place in forked.model_map.places} == set(OPS)
    assert gc.isenabled()


def process_of(op):
    return os.getpid()


def test_built_in_ops_are_planned_in_other_processes():
    assert os.getpid() not in for_each_op(process_of, OPS, 2).values()


def test_bad_input_is_reported_from_a_worker():
    with pytest.raises(UsageError, match="unknown model 'nothing'"):
        planned(2, suite="models", models=["nothing"])


def test_a_sample_takes_its_fields_in_their_order():
    names = [field.name for field in fields(Sample)]
    assert list(inspect.signature(Sample).parameters) == names
    assert vars(Sample(*names)) == {name: name for name in names}
