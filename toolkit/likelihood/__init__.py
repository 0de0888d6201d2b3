"""Teacher forcing: the probability that each condition gives to the same text."""
