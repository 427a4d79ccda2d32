from typing import ClassVar

from bench.model.cases import Sample
from bench.ops.bounds.exponentials import gated_product
from bench.ops.checks import Expected
from bench.ops.contract import Op
from bench.ops.problem import Problem
from bench.ops.tensors import ROWS, Dim, Input


class SiluAndMul(Op):
    """silu_and_mul(x): silu of each row's first half, times its second. A shape is the output's."""

    name = "silu_and_mul"
    dims = (ROWS, Dim("width"))
    params: ClassVar = {}
    tensors: ClassVar = {"x": Input("rows 2*width")}

    def upstream(self) -> list[Sample]:
        return [Sample((83, 512)), Sample((7, 13824))]

    def model_shapes(self) -> list[Sample]:
        return [Sample(shape) for shape in ((16, 18432), (4096, 2048), (4096, 14336))]

    def expect(self, problem: Problem) -> tuple[Expected, ...]:
        gate, up = problem.own("x").tensor_split(2, -1)
        silu, product, error = gated_product(up, gate, problem)
        # silu may be rounded to the dtype before the product; its error may cross a binade.
        early = problem.rounding(silu.abs() * (1 + 2.0**-13)) * up.abs()
        return (problem.rounded(product, error + early),)
