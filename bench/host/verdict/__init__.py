"""What a target's results add up to."""
