"""Work in the background, and what it will cost."""
