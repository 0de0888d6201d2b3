"""The kinds of work that the engine runs. A workload says which requests a case needs."""
