"""The data that host and runner share. It needs only the standard library."""
