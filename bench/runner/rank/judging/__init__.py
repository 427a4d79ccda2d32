"""Compares what a provider returned with the oracle, and words the difference."""
