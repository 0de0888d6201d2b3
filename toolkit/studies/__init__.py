"""Study files: a whole run, with its scoring, written down."""
