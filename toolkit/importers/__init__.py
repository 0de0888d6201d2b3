"""Bringing results that were made elsewhere into a store."""
