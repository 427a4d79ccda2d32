"""What each `bench` command does. `bench.host.cli` only parses, so that it starts quickly."""
