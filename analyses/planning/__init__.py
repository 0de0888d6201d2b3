"""How many items a study needs."""
