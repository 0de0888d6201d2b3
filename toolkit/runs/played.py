"""A run of `play`."""

from .run import Run


class PlayRun(Run):
    """What `play` returns."""

    workload = "play"
