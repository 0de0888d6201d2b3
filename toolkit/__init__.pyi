from . import testing
from .conversations.conversation import Conversation, Reference
from .conversations.dataset import Conversations
from .conversations.load import load_conversations
from .demo.data import demo_conversations
from .endpoints.condition import Condition
from .endpoints.endpoint import Endpoint
from .endpoints.reply import Reply
from .engine.plan import EarlyStop
from .errors import EndpointError, InputError, StoreError
from .files.scores import load_scores
from .importing.merging import merge_runs
from .importing.replies import import_replies
from .local.model import LocalModel
from .runs.opening import open_run
from .runs.run import Run
from .scorers.calls import ToolCallMatch
from .scorers.commands import CommandOverlap
from .scorers.intents import IntentMatch
from .scorers.measures import CacheHitShare, Latency, OutputLength
from .scorers.text import Contains, ExactMatch, TokenF1
from .workloads.replaying import replay

__all__ = [
    "CacheHitShare",
    "CommandOverlap",
    "Condition",
    "Contains",
    "Conversation",
    "Conversations",
    "EarlyStop",
    "Endpoint",
    "EndpointError",
    "ExactMatch",
    "InputError",
    "IntentMatch",
    "Latency",
    "LocalModel",
    "OutputLength",
    "Reference",
    "Reply",
    "Run",
    "StoreError",
    "TokenF1",
    "ToolCallMatch",
    "demo_conversations",
    "import_replies",
    "load_conversations",
    "load_scores",
    "merge_runs",
    "open_run",
    "replay",
    "testing",
]
