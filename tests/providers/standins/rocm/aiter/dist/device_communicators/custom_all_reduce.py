import os
from contextlib import nullcontext

import torch.distributed as dist
from aiter._hip import flushed, narrowed


class CustomAllreduce:
    def __init__(self, group, device, max_size=1 << 30):
        store = dist.distributed_c10d._get_default_store()
        while isinstance(store, dist.PrefixStore):
            store = store.underlying_store
        assert isinstance(store, dist.TCPStore), "the default store must be a TCPStore"
        assert dist.get_backend(group) == "gloo"
        self.group, self.largest = group, int(os.environ.get("AITER_CUSTOM_AR_MAX_SIZE", 64 << 20))

    def capture(self):
        return nullcontext()

    def all_reduce(self, inp):
        total = flushed(inp)
        dist.all_reduce(total, group=self.group)
        return narrowed(total, inp.dtype)

    def custom_all_reduce(self, input):
        takes = input.nbytes % 16 == 0 and input.nbytes <= self.largest and input.is_contiguous()
        return self.all_reduce(input) if takes else None
