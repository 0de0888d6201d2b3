"""What lies behind a reply, as HTML: the messages before it, a program's ending, an episode's steps."""

from collections.abc import Sequence

from ...analyses.comparing.markup import counted
from ..coding.grading import Grade
from ..conversations.conversation import Message
from ..endpoints.reply import Reply
from ..episodes.episode import Episode, Step, answer_text
from ..episodes.playthrough import move_text
from .stored import message_text
from .text import block, brief, fold, labelled, line, preformatted, tag
from .words import marked

MOST_MESSAGES = 40
MOST_STEPS = 60
MESSAGE_CHARACTERS = 2000
FULL_CHARACTERS = 20_000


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
    repairs = tag(f"({line(', '.join(grade.repairs))})" * bool(grade.repairs), "dim")
    program = fold(f"Program {repairs}", block(grade.program, FULL_CHARACTERS)) if grade.program else ""
    stderr = fold(f"stderr, exit status {line(grade.exit_status)}", block(grade.stderr)) if grade.stderr else ""
    return tag(outcome, "outcome", "div") + program + stderr


def episode_html(episode: Episode, moves: Sequence[Reply], other: Episode | None, element: str) -> str:
    """Return each call and its answer. A call that `other` never made is marked against its like call of that tool."""
    rivals, steps = other.steps if other else [], []
    made, last = {move_text(step) for step in rivals}, len(episode.steps)
    for number in dict.fromkeys([*range(1, min(last, MOST_STEPS - 1) + 1), *[last] * bool(last)]):
        step = episode.steps[number - 1]
        if number > MOST_STEPS:
            steps.append(tag(f"[… {counted(last - MOST_STEPS, 'step')} left out …]", "dim"))
        shown = block(move := move_text(step), MESSAGE_CHARACTERS)
        if other is not None and move not in made:
            earlier = sum(each.tool == step.tool for each in episode.steps[: number - 1])
            like = [each for each in rivals if each.tool == step.tool][earlier:]
            shown = preformatted(marked(move, move_text(like[0]) if like else "", element).markup)
        thought = moves[number - 1].reasoning if number <= len(moves) else ""
        folded = fold("Reasoning", block(thought, MESSAGE_CHARACTERS)) if thought else ""
        steps.append(labelled(str(number), folded + shown + _answer(step)))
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
        rows.append(labelled(message["role"], folded + block(message_text(message), limit)))
    return "".join(rows)
