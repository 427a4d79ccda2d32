from dataclasses import replace

from bench.lazy import torch
from bench.model.cases import Sample
from bench.ops.bounds.sums import dot_products
from bench.ops.checks import Expected
from bench.ops.collectives.with_matmul import CollectiveMatmul
from bench.ops.contract import round_up
from bench.ops.declaration import Argument
from bench.ops.problem import Problem
from bench.served import Model, Step


class AllGatherMatmul(CollectiveMatmul):
    """all_gather_matmul(a, b, dim, group): all_gather(a, dim) @ b. K is b's, after any gather."""

    name = "all_gather_matmul"
    compiled_samples = 2

    def upstream(self) -> list[Sample]:
        (wide,) = super().upstream()
        return [wide, wide.resized(-1, 128)]

    def fit(self, sample: Sample, ranks: int) -> Sample:
        sample = super().fit(sample, ranks)
        if not self._gathers_depth(sample):
            return sample
        return sample.resized(-2, round_up(sample.shape[-2], ranks))

    def arguments(self, sample: Sample) -> dict[str, Argument]:
        arguments = super().arguments(sample)
        return arguments | {"a": replace(arguments["a"], sharded=self._gathers_depth(sample))}

    def flops(self, sample: Sample, ranks: int) -> int:
        return super().flops(sample, ranks) * (1 if self._gathers_depth(sample) else ranks)

    def model_calls(self, model: Model, step: Step) -> dict[str, Sample]:
        return self.beside_projections(model, -(-step.tokens // model.ranks), "columns")

    def expect(self, problem: Problem) -> tuple[Expected, ...]:
        a = torch.cat(problem.inputs["a"].unbind(), problem.params["dim"])
        b = problem.inputs["b"][problem.rank]
        return (problem.rounded(*dot_products(a, b, problem, a.shape[-1])),)

    def _gathers_depth(self, sample: Sample) -> bool:
        return self.axis(sample) == -1
