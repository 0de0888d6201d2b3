"""Episodes in interactive environments."""
