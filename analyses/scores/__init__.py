"""Reading a score table: checks, annotations, and scores averaged down to turns and items."""
