"""The built-in environment: a user makes a vague request, and the player must ask before it plans.

The task is modelled on clarify-rl. Its requests, rules and code are our own, so scores are not comparable.
"""

from ..episodes.task import scenarios
from ..episodes.task_baseline import baseline
from .server import Server, serve

__all__ = ["Server", "baseline", "scenarios", "serve"]
