"""Starts ranks and carries their messages. It knows no deadline."""
