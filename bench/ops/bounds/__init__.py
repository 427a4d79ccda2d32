"""Error bounds that several ops share."""
