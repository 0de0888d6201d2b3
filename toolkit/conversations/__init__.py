"""Recorded conversations: what they hold, and the formats they come in."""
