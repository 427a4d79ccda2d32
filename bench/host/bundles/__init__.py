"""Turns a red result into a bundle that shows it, or into the first image that has it."""
