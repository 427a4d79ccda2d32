"""The kernels that are mutated, the provider that launches each, and its library's own tests."""

import ast
import importlib.util
from dataclasses import dataclass
from pathlib import Path

from benchmarks.mutation.rules import Source


@dataclass(frozen=True)
class Kernel:
    op: str
    provider: str
    """With its variants."""
    module: str
    function: str
    test_file: str
    """From the root of the library's source."""
    test_functions: str
    """Those whose names begin so."""
    test_keyword: str = ""
    """As for `pytest -k`. It spares the parametrisations that are for other kernels."""

    @property
    def library(self) -> str:
        return self.module.partition(".")[0]

    @property
    def name(self) -> str:
        return f"{self.library}.{self.op}"

    def source(self) -> Source:
        """As the installed library has it. Nothing is imported."""
        package = importlib.util.find_spec(self.library)
        if not (package and package.origin):
            raise SystemExit(f"{self.library} is not installed; see docs/mutation.md")
        path = Path(package.origin).parent.joinpath(*self.module.split(".")[1:]).with_suffix(".py")
        text = path.read_text()
        for node in ast.parse(text).body:
            if isinstance(node, ast.FunctionDef) and node.name == self.function:
                lines = text.splitlines(keepends=True)[node.lineno - 1 : node.end_lineno]
                return Source(self.name, "".join(lines), node.lineno)
        raise SystemExit(
            f"{path} defines no {self.function}; see docs/mutation.md for the versions"
        )


_LAYERS, _AITER = "vllm.model_executor.layers", "aiter.ops.triton._triton_kernels"

KERNELS = {
    kernel.name: kernel
    for kernel in (
        Kernel(
            "block_scaled_matmul",
            "vllm.triton",
            f"{_LAYERS}.quantization.utils.fp8_utils",
            "_w8a8_triton_block_scaled_mm",
            "tests/kernels/quantization/test_block_fp8.py",
            "test_w8a8_block_fp8_matmul",
        ),
        Kernel(
            "scaled_matmul",
            "vllm.triton",
            f"{_LAYERS}.quantization.compressed_tensors.triton_scaled_mm",
            "scaled_mm_kernel",
            "tests/kernels/quantization/test_triton_scaled_mm.py",
            "test_scaled_mm",
        ),
        Kernel(
            "cache_write",
            "vllm.triton",
            "vllm.v1.attention.ops.triton_reshape_and_cache_flash",
            "reshape_and_cache_kernel_flash",
            "tests/kernels/attention/test_cache.py",
            "test_reshape_and_cache_flash",
            "triton and NHD and not attn_head and not nvfp4",
        ),
        Kernel(
            "causal_conv1d",
            "vllm.decode",
            f"{_LAYERS}.mamba.ops.causal_conv1d",
            "_causal_conv1d_update_kernel",
            "tests/kernels/mamba/test_causal_conv1d.py",
            "test_causal_conv1d_update",
        ),
        Kernel(
            "ssm_scan",
            "vllm.decode",
            f"{_LAYERS}.mamba.ops.mamba_ssm",
            "_selective_scan_update_kernel",
            "tests/kernels/mamba/test_mamba_ssm.py",
            "test_selective_state_update",
        ),
        Kernel(
            "rms_norm",
            "aiter.triton",
            f"{_AITER}.normalization.rmsnorm",
            "_rms_norm_kernel",
            "op_tests/triton_tests/normalization/test_rmsnorm.py",
            "test_rmsnorm",
            "not quant",
        ),
        Kernel(
            "add_rms_norm",
            "aiter.triton",
            f"{_AITER}.normalization.rmsnorm",
            "_fused_add_rmsnorm_kernel",
            "op_tests/triton_tests/normalization/test_rmsnorm.py",
            "test_fused_add_rmsnorm",
            "not gemma",
        ),
        Kernel(
            "silu_and_mul",
            "aiter.triton",
            f"{_AITER}.activation",
            "fused_silu_mul_kernel",
            "op_tests/triton_tests/fusions/test_fused_silu_mul.py",
            "test_fused_silu_mul",
        ),
        Kernel(
            "group_quant",
            "aiter.triton",
            f"{_AITER}.quant.fused_fp8_quant",
            "_fused_flatten_fp8_group_quant_kernel",
            "op_tests/triton_tests/quant/test_fused_fp8_quant.py",
            "test_fused_flatten_fp8_group_quant",
        ),
        Kernel(
            "token_quant",
            "aiter.triton",
            f"{_AITER}.quant.quant",
            "_dynamic_per_token_quant_fp8_i8_kernel",
            "op_tests/triton_tests/quant/test_quant.py",
            "test_dynamic_per_token_quant",
        ),
    )
}
