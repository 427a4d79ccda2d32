from typing import ClassVar

from bench.model.cases import Sample
from bench.ops.checks import Expected
from bench.ops.problem import Problem
from bench.ops.quant.group_quant import Quantiser, quantised
from bench.ops.tensors import Input


class TokenQuant(Quantiser):
    """token_quant(x): FP8 codes, and one float32 scale per row."""

    name = "token_quant"
    params: ClassVar = {}
    tensors: ClassVar = {"x": Input("rows width", span="width")}

    def upstream(self) -> list[Sample]:
        return [Sample((83, 1024)), Sample((7, 5137))]

    def model_shapes(self) -> list[Sample]:
        return [Sample(shape) for shape in ((16, 7168), (4096, 7168), (9001, 2880))]

    def expect(self, problem: Problem) -> tuple[Expected, ...]:
        return quantised(problem, problem.shape[-1])
