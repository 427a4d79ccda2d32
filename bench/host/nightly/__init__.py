"""Many targets at once: here, on other engines and on Slurm."""
