from . import clarification, testing
from .coding.grading import Grade, grade
from .coding.problems import Problem, demo_problems, load_problems
from .coding.recorded import import_solutions
from .coding.scorer import UnitTests
from .conversations.conversation import Conversation, Reference
from .conversations.dataset import Conversations
from .conversations.load import load_conversations
from .demo.data import demo_conversations
from .endpoints.condition import Condition
from .endpoints.endpoint import Endpoint
from .endpoints.reply import Reply
from .engine.plan import EarlyStop
from .episodes.scenarios import Scenario, load_scenarios
from .errors import EndpointError, InputError, StoreError
from .files.scores import load_scores
from .files.spreadsheets import save_csv
from .importing.merging import merge_runs
from .importing.replies import import_replies
from .live.forecast import forecast
from .live.starting import start
from .local.model import LocalModel
from .reporting.document import report
from .runs.opening import open_run
from .runs.run import Run
from .scorers.calls import ToolCallMatch
from .scorers.commands import CommandOverlap
from .scorers.intents import IntentMatch
from .scorers.measures import CacheHitShare, Latency, OutputLength
from .scorers.text import Contains, ExactMatch, TokenF1
from .studies.running import run_study
from .widgets.opening import explore, label, verdict_panel
from .workloads.playing import play
from .workloads.replaying import replay
from .workloads.solving import solve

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
    "Grade",
    "InputError",
    "IntentMatch",
    "Latency",
    "LocalModel",
    "OutputLength",
    "Problem",
    "Reference",
    "Reply",
    "Run",
    "Scenario",
    "StoreError",
    "TokenF1",
    "ToolCallMatch",
    "UnitTests",
    "clarification",
    "demo_conversations",
    "demo_problems",
    "explore",
    "forecast",
    "grade",
    "import_replies",
    "import_solutions",
    "label",
    "load_conversations",
    "load_problems",
    "load_scenarios",
    "load_scores",
    "merge_runs",
    "open_run",
    "play",
    "replay",
    "report",
    "run_study",
    "save_csv",
    "solve",
    "start",
    "testing",
    "verdict_panel",
]
