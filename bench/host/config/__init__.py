"""What is asked: the matrix file, and the command line resolved against it."""
