"""Bringing replies that were made elsewhere into a store."""
