"""Runs targets: one after another, or side by side under a deadline."""
