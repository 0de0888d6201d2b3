"""The built-in environment: a user makes a vague request, and the player must ask before it plans.

The task is modelled on clarify-rl. Its requests, rules and code are our own, so scores are not comparable.
"""

from .policy import baseline
from .server import Server, serve
from .task import scenarios

__all__ = ["Server", "baseline", "scenarios", "serve"]
