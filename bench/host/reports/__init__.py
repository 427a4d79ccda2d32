"""What is written for people and CI systems once results exist."""
