"""The back end for Docker and Podman, on this host or another."""
