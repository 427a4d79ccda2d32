"""Whether this process has started a device's runtime, which its forks could then not use."""

import ctypes
from pathlib import Path

RUNTIME_NODES = ("/dev/kfd", "/dev/neuron")
CUDA_NOT_INITIALISED = 3


def has_opened_device() -> bool:
    files = (str(descriptor.resolve()) for descriptor in Path("/proc/self/fd").iterdir())
    return any(file.startswith(RUNTIME_NODES) for file in files) or _has_started_cuda()


def _has_started_cuda() -> bool:
    """Open files would not tell: NVIDIA's management library opens the same, and does no harm."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != CUDA_NOT_INITIALISED)
