"""The ops. Each file in a family's folder is one contract: inputs, an fp64 oracle and a bound."""

from bench.numerics.formats import FLOAT32
from bench.ops.checks import Exact, Expected, OneOf, Unchanged
from bench.ops.contract import OPS, Op, op_of
from bench.ops.declaration import Argument
from bench.ops.parameters import Flag, Integer, Real, Tuple, Word
from bench.ops.problem import Problem
from bench.ops.slicing import Slicing
from bench.ops.tensors import ROWS, Dim, Index, Input, Offsets, Output, State, Weight
from bench.system.modules import import_modules

__all__ = [
    "FLOAT32",
    "OPS",
    "ROWS",
    "Argument",
    "Dim",
    "Exact",
    "Expected",
    "Flag",
    "Index",
    "Input",
    "Integer",
    "Offsets",
    "OneOf",
    "Op",
    "Output",
    "Problem",
    "Real",
    "Slicing",
    "State",
    "Tuple",
    "Unchanged",
    "Weight",
    "Word",
    "op_of",
]

import_modules(__name__)
