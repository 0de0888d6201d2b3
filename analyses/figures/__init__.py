"""Drawings of finished results. A figure computes nothing and sets no global style."""
