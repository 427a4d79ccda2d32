"""The parts of vLLM 0.31 that exist only on ROCm, on a CPU."""

__version__, __version_tuple__ = "0.31.0", (0, 31, 0)
