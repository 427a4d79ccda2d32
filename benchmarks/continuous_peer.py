"""The peer: CASES two-rank all-reduce checks on PyTorch's own pool of warm ranks."""

import os

import torch
import torch.distributed as dist
from torch.testing._internal.common_distributed import MultiProcContinuousTest
from torch.testing._internal.common_utils import run_tests


class AllReduce(MultiProcContinuousTest):
    world_size = 2

    @classmethod
    def backend_str(cls):
        return "gloo"

    def check(self, seed):
        generator = torch.Generator().manual_seed(seed)
        inputs = torch.randn(self.world_size, 2, 7168, generator=generator).half()
        total = inputs[self.rank].clone()
        dist.all_reduce(total)
        torch.testing.assert_close(total.double(), inputs.double().sum(0), rtol=1e-3, atol=1e-3)


for number in range(int(os.environ["CASES"])):
    setattr(AllReduce, f"test_{number}", lambda self, seed=number: self.check(seed))

if __name__ == "__main__":
    run_tests()
