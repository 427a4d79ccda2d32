"""What the host and the runner both need from the operating system."""
