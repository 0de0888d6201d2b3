"""The one SQLite file that holds a run."""
