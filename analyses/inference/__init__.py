"""Intervals and tests on one number per item. Pure functions of arrays."""
