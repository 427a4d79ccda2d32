"""`bench repro` and `bench bisect`: the host side."""
