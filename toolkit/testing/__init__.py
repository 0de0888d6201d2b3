"""A scripted OpenAI-compatible server on a real loopback socket, for tests of faults and speed. It is no model."""

from .script import Response
from .server import ScriptedServer

__all__ = ["Response", "ScriptedServer"]
