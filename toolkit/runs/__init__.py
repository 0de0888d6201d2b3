"""Reading, scoring and combining stored runs."""
