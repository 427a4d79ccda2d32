"""Compiles the portable kernels for one GPU architecture, without a GPU. Prints their assembly."""

import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from bench.providers.portable import kernels

TARGETS = {
    "gfx942": (GPUTarget("hip", "gfx942", 64), "fp8e4b8", 240.0),
    "gfx950": (GPUTarget("hip", "gfx950", 64), "fp8e4nv", 448.0),
    "sm_90": (GPUTarget("cuda", 90, 32), "fp8e4nv", 448.0),
}


def assembly(kernel, target, types, constants):
    signature = {
        n: "constexpr" if n in constants else types.get(n, "i32") for n in kernel.arg_names
    }
    compiled = triton.compile(ASTSource(kernel, signature, constants), target=target)
    return compiled.asm["amdgcn" if target.backend == "hip" else "ptx"]


target, fp8, largest = TARGETS[sys.argv[1]]
for dtype, wide, width in (("bf16", False, 7168), ("fp16", True, 203), ("fp32", False, 384)):
    shared = {"GROUPS": 8, "WIDE": wide}
    types = {"x": f"*{dtype}", "codes": f"*{fp8}", "scales": "*fp32"}
    constants = {"WIDTH": width, "SIZE": 128, "LARGEST": largest, **shared}
    constants |= {"row_stride": (1 << 31) + 4096 if wide else width, "column_stride": 1}
    print(assembly(kernels.group_quant, target, types, constants))
    types = dict.fromkeys(("x", "gate", "weight", "output"), f"*{dtype}")
    types |= {"squares": "*fp32", "per_span": "fp32", "eps": "fp32"}
    for stage in range(3):
        size = width if stage else 100
        constants = {"PER_ROW": 3, "SIZE": size, "LANES": 128, "STAGE": stage, **shared}
        constants |= {"x_rows": 1 << 31 if wide else 3 * size, "gate_rows": 0, "x_columns": 1}
        constants |= {"gate_columns": 2, "weight_columns": 1}
        print(assembly(kernels.gated_rms_norm, target, types, constants))
