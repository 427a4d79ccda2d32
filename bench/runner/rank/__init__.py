"""What runs inside a rank: calling a provider, judging its results and timing it."""
