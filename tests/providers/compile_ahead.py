"""Compiles the portable kernels for one GPU architecture, without a GPU. Prints their assembly."""

import json
import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from bench.providers.portable import kernels, tiles

TARGETS = {
    "gfx942": (GPUTarget("hip", "gfx942", 64), "fp8e4b8", 240.0),
    "gfx950": (GPUTarget("hip", "gfx950", 64), "fp8e4nv", 448.0),
    "sm_90": (GPUTarget("cuda", 90, 32), "fp8e4nv", 448.0),
}
LARGE = 1 << 25


def assembly(kernel, target, types, tile, **constants):
    constants |= dict(zip(("GROUPS", "THREADS", "VECTOR", "PEEL"), tile, strict=True))
    signature = {
        n: "constexpr" if n in constants else types.get(n, "i32") for n in kernel.arg_names
    }
    pointers = [i for i, kind in enumerate(signature.values()) if kind.startswith("*")]
    aligned = {(i,): [["tt.divisibility", 16]] for i in pointers}
    options = {"num_warps": triton.cdiv(tile.groups * tile.threads, target.warp_size)}
    compiled = triton.compile(ASTSource(kernel, signature, constants, aligned), target, options)
    return compiled.asm["amdgcn" if target.backend == "hip" else "ptx"]


def quantiser(dtype, itemsize, width, strides, wide=False):
    types = {"x": f"*{dtype}", "codes": f"*{fp8}", "scales": "*fp32"}
    tile = tiles.for_quantiser(LARGE, width, 128, itemsize)
    constants = {"x_strides": strides, "LARGEST": largest, "WIDTH": width, "SIZE": 128}
    return assembly(kernels.group_quant, target, types, tile, WIDE=wide, **constants)


def norm(dtype, itemsize, size, strides, stage=0, wide=False):
    types = dict.fromkeys(("x", "gate", "weight", "output"), f"*{dtype}")
    types |= {"squares": "*fp32", "per_span": "fp32", "eps": "fp32"}
    held = min(size, 512) if stage else size
    tile = tiles.for_norm(LARGE, size, held, itemsize)
    constants = {"x_strides": strides, "gate_strides": strides, "weight_strides": (0, 1)}
    constants |= {"STAGE": stage, "HELD": held, "WIDTH": 3 * size, "SIZE": size, "WIDE": wide}
    return assembly(kernels.gated_rms_norm, target, types, tile, **constants)


target, fp8, largest = TARGETS[sys.argv[1]]
FAR = ((1 << 31) + 4096, 2)
compiled = {
    "odd quantiser": quantiser("bf16", 2, 4099, (4099, 1)),
    "far quantiser": quantiser("fp16", 2, 203, FAR, wide=True),
    "even quantiser": quantiser("fp32", 4, 384, (384, 1)),
    "odd norm": norm("bf16", 2, 601, (1803, 1)),
    "far squares": norm("fp16", 2, 1001, FAR, stage=1, wide=True),
    "broadcast second pass": norm("fp32", 4, 1000, (0, 1), stage=2),
}
print(json.dumps(compiled))
