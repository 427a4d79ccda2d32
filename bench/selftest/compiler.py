"""Faults of any op: a fast path that is not taken, and a broken promise to the compiler."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from bench.lazy import torch
from bench.model.results import Kind
from bench.providers import pytorch
from bench.providers.evidence import dispatched
from bench.providers.limits import GPUS
from bench.providers.pytorch import platform_fp8
from bench.registry import Rewrite
from bench.selftest.catalogue import correct, fault
from bench.selftest.parts import CORRECT, Part, normaliser

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup

QUANT, NORM, SCATTER = "group_quant", "gated_rms_norm", "matmul_reduce_scatter"
CUSTOM_OPS: dict[str, Any] = {
    "setup": partial(importlib.import_module, "bench.selftest.custom_ops"),
    "factory": True,
}


def _through(name: str) -> Part:
    def factory(*_: object) -> Part:
        op, fp8 = getattr(torch.ops.selftest, name), platform_fp8()[0]
        return lambda x, group_size: op(x, group_size, fp8)

    return factory


def _falls_back(when: Part) -> Part:
    return lambda x, *_: CORRECT[QUANT] if when(x) else _through("honest")()


def _fallback(name: str, when: Part, where: str) -> None:
    evidence = dispatched("selftest.honest")
    fault(11, QUANT, name, _falls_back(when), where, Kind.FALLBACK, evidence=evidence, **CUSTOM_OPS)


_fallback("exact_fit_declined", lambda x: x.nbytes == 1 << 20, "tiled")
_fallback("views_declined", lambda x: not x.is_contiguous(), "sliced")
_fallback("float16_declined", lambda x: x.dtype == torch.float16, "/float16")


def _honest_only_once(*_: object) -> Part:
    ways = iter([_through("honest")()])
    return lambda *arguments: next(ways, CORRECT[QUANT])(*arguments)


def _plain_while(falls_back: Callable[[], bool]) -> Part:
    def factory(*_: object) -> Part:
        honest, plain = _through("honest")(), pytorch.group_quant()
        return lambda *arguments: (plain if falls_back() else honest)(*arguments)

    return factory


_WATCHED: dict[str, Any] = CUSTOM_OPS | {"evidence": dispatched("selftest.honest")}
fault(11, QUANT, "first_call_only", _honest_only_once, "burst", Kind.FALLBACK, **_WATCHED)
fault(
    11,
    QUANT,
    "not_when_compiled",
    _plain_while(lambda: torch.compiler.is_compiling()),
    "128x4096",
    Kind.FALLBACK,
    modes=("compile",),
    **_WATCHED,
)
fault(
    11,
    QUANT,
    "not_when_recorded",
    _plain_while(lambda: torch.cuda.is_current_stream_capturing()),
    symptom=Kind.FALLBACK,
    modes=("graph",),
    platforms=GPUS,
    **_WATCHED,
)


def _matmul_then_scatter(a: Tensor, b: Tensor, dim: int, group: ProcessGroup) -> Any:
    return CORRECT[SCATTER](a, b, dim, group)


def _rewrite(name: str, fused: str, expected: bool) -> None:
    rewrite = Rewrite("_c10d_functional.reduce_scatter", fused, lambda _: {}, expected)
    fault(
        11,
        SCATTER,
        name,
        _matmul_then_scatter,
        "",
        Kind.REWRITE,
        rewrite=rewrite,
        modes=("compile",),
    )


_rewrite("pass_not_loaded", "symm_mem.fused_matmul_reduce_scatter", expected=True)
_rewrite("forbidden_op_in_graph", "aten.mm", expected=False)

for _name, _where in (
    ("fake_dtype", ""),
    ("fake_floors_groups", "x75"),
    ("fake_strides", "transposed"),
    ("hidden_mutation", ""),
):
    _symptom = Kind.INPUT_MODIFIED if _name == "hidden_mutation" else Kind.OPCHECK
    fault(12, QUANT, _name, _through(_name), _where, _symptom, modes=("opcheck",), **CUSTOM_OPS)
fault(
    12,
    QUANT,
    "pins_size",
    _through("pins_size"),
    "12x256",
    Kind.RECOMPILE,
    modes=("compile-dynamic",),
    **CUSTOM_OPS,
)


def _float32_when_compiled(normal: Tensor, weight: Tensor) -> Tensor:
    return (normal * weight).to(torch.float32 if torch.compiler.is_compiling() else weight.dtype)


fault(
    12,
    NORM,
    "float32_when_compiled",
    normaliser(weigh=_float32_when_compiled),
    "tp2.*bfloat16|bfloat16.*tp2",
    Kind.WRONG_DTYPE,
    modes=("compile",),
)
correct(
    QUANT,
    "custom_op",
    _through("honest"),
    modes=("opcheck", "compile", "compile-dynamic"),
    **_WATCHED,
)
