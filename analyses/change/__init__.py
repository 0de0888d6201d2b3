"""Whether replies changed. That needs no reference, and says nothing of whether they got worse."""
