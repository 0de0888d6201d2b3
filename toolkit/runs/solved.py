"""A run of `solve`."""

from .run import Run


class SolveRun(Run):
    """What `solve` returns."""

    workload = "solve"
