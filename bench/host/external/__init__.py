"""A lab's own test suites, run where the cases run."""
