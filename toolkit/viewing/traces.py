"""What lies behind a reply, as HTML: the messages before it, a program's ending, an episode's steps."""

from collections.abc import Sequence
from itertools import zip_longest

from ...analyses.comparing.markup import counted
from ..coding.grading import Grade
from ..conversations.conversation import Message
from ..episodes.episode import Episode, Step, answer_text
from ..episodes.playthrough import move_text
from .stored import message_text
from .text import block, brief, fold, line, preformatted, tag
from .words import marked

MOST_MESSAGES = 40
MOST_STEPS = 60
MESSAGE_CHARACTERS = 2000
FULL_CHARACTERS = 20_000


def labelled(label: str, markup: str) -> str:
    """Return HTML with a word in the margin."""
    return tag(tag(line(label, 16), "label") + markup, "row", "div")


def history_html(messages: Sequence[Message]) -> str:
    """Return the last message, with the earlier ones folded above it."""
    earlier = fold(f"History, {counted(len(messages) - 1, 'message')}", _messages(messages[:-1]))
    return earlier * (len(messages) > 1) + tag(_messages(messages[-1:], FULL_CHARACTERS), "asked", "div")


def grade_html(grade: Grade, ran: bool) -> str:
    """Return how a program ended, with its text and stderr folded."""
    if ran:
        outcome = tag(grade.outcome.replace("_", " "), "better" if grade.passed else "worse") + line(grade.detail, 200)
    else:
        outcome = tag("The store holds no result of this program, and browsing runs nothing.", "dim")
    repairs = tag(line(", ".join(grade.repairs)), "dim")
    program = fold(f"Program {repairs}", block(grade.program, FULL_CHARACTERS)) if grade.program else ""
    stderr = fold(f"stderr, exit status {line(grade.exit_status)}", block(grade.stderr)) if grade.stderr else ""
    return tag(outcome, "outcome", "div") + program + stderr


def episode_html(episode: Episode, other: Episode | None, element: str) -> str:
    """Return each call and its answer. A call that the other episode never made is marked against its own there."""
    rivals = [move_text(step) for step in other.steps] if other else []
    steps = []
    for number, (step, rival) in enumerate(zip_longest(episode.steps, rivals[: len(episode.steps)], fillvalue=""), 1):
        assert isinstance(step, Step)
        if MOST_STEPS <= number < len(episode.steps):
            if number == MOST_STEPS:
                steps.append(tag(f"[… {len(episode.steps) - MOST_STEPS:,} steps left out …]", "dim"))
            continue
        move = move_text(step)
        plain = other is None or move in rivals
        shown = block(move, MESSAGE_CHARACTERS) if plain else preformatted(marked(move, rival, element).markup)
        steps.append(labelled(str(number), f"<div>{shown}{_answer(step)}</div>"))
    sent = fold("Messages, as the model had them", _messages(episode.messages)) if episode.messages else ""
    return tag("".join(steps), "steps", "div") + sent


def _answer(step: Step) -> str:
    notes = tag(f"unparsed: {line(step.unparsed)}", "failed") if step.unparsed else ""
    notes += tag("the fallback policy's call", "failed") if step.fallback else ""
    if not step.tool:
        return notes
    answer = answer_text(step)
    short = tag(f"→ {line(answer, 80)}", "dim" if step.error is None else "failed")
    return notes + (short if brief(answer, 80) == answer else fold(short, block(answer, MESSAGE_CHARACTERS)))


def _messages(messages: Sequence[Message], limit: int = MESSAGE_CHARACTERS) -> str:
    if (excess := len(messages) - MOST_MESSAGES) > 0:
        gap = tag(f"[… {counted(excess, 'message')} left out …]", "dim")
        return _messages(messages[:2]) + gap + _messages(messages[2 + excess :])
    rows = []
    for message in messages:
        thought = message.get("reasoning_content")
        folded = fold("Reasoning", block(thought, MESSAGE_CHARACTERS)) if thought else ""
        rows.append(labelled(message["role"], f"<div>{folded}{block(message_text(message), limit)}</div>"))
    return "".join(rows)
