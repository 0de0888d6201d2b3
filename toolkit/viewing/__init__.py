"""Replies, and the differences between them, as HTML that needs no widget."""
