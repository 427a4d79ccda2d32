"""Mutants of real Triton kernels, under the bench and under their libraries' own tests."""
