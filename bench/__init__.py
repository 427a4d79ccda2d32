"""A hardware-matrix test bench for the kernels and collectives under LLM inference."""

from bench.errors import Unsupported
from bench.registry import provider

__all__ = ["Unsupported", "provider"]
__version__ = "0.1.0"
