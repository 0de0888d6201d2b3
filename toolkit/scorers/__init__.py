"""Rules that turn a reply into a number."""
