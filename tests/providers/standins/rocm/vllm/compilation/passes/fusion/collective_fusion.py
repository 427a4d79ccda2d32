import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem

_cpu_kernels = torch.library.Library("symm_mem", "IMPL", "CPU")
for _name in ("fused_matmul_reduce_scatter", "fused_all_gather_matmul"):
    _cpu_kernels.impl(_name, getattr(symm_mem, f"_{_name}_fallback"))


class AsyncTPPass:
    def __init__(self, config):
        from torch._inductor.pattern_matcher import (
            PatternMatcherPass,
            fwd_only,
            register_replacement,
        )

        vllm, fused, name = torch.ops.vllm, torch.ops.symm_mem, dist.group.WORLD.group_name
        self.patterns, dtype = PatternMatcherPass(), config.model_config.dtype

        def scatter(x, weight):
            return vllm.reduce_scatter(vllm.rocm_unquantized_gemm(x, weight, None), 0)

        def gather(x, weight):
            return vllm.rocm_unquantized_gemm(vllm.all_gather(x, 0), weight, None)

        replacements = {
            scatter: lambda x, weight: fused.fused_matmul_reduce_scatter(
                x, weight.t(), "sum", 0, name
            ),
            gather: lambda x, weight: fused.fused_all_gather_matmul(x, [weight.t()], 0, name)[1][0],
        }
        for pattern, replacement in replacements.items() if dtype == torch.bfloat16 else ():
            examples = [torch.empty(4, 4, dtype=dtype) for _ in range(2)]
            register_replacement(pattern, replacement, examples, fwd_only, self.patterns)

    def __call__(self, graph):
        self.patterns.apply(graph)
