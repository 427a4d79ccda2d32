"""Known failures: which red results are expected."""
