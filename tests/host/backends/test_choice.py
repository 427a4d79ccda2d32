from pathlib import Path

import pytest

from bench.host.backends import backend_of
from bench.host.config.overrides import Overrides
from bench.host.config.request import Request
from bench.host.config.target import Target
from bench.model.errors import UsageError
from bench.model.job import Job

SRUN = {"slurm": {"srun_args": "--quiet"}}


def backend(keys, **overrides):
    return backend_of(Request("a", Target(platform="cpu", **keys), Job(), Overrides(**overrides)))


@pytest.mark.parametrize(
    ("keys", "has_queue", "has_image", "checks"),
    [
        ({"python": "p"}, False, False, ["shared memory", "interpreter"]),
        ({"base": "b", "python": "p"}, False, False, ["shared memory", "interpreter"]),
        ({"base": "b"}, False, True, ["engine", "image"]),
        ({"base": "b", "slurm": {}}, True, True, ["slurm"]),
        ({"python": "p", "slurm": {}}, True, False, ["slurm"]),
        ({"base": "b", **SRUN}, True, False, ["slurm"]),
    ],
)
def test_the_keys_choose_the_back_end(keys, has_queue, has_image, checks):
    chosen = backend(keys)
    assert (chosen.has_queue, bool(chosen.containers)) == (has_queue, has_image)
    assert [check.name for check in chosen.checks()] == checks


@pytest.mark.parametrize(
    "keys",
    [
        SRUN,
        {"python": "p", **SRUN},
        {"base": "b", "engine": "ssh://node1"},
        {"base": "b", "kubernetes": {"registry": "localhost:5000"}},
    ],
)
def test_a_working_copy_that_would_not_reach_the_node_is_refused(keys):
    with pytest.raises(UsageError, match="--mount needs"):
        backend(keys, mounts=[Path()])
