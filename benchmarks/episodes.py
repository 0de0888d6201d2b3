"""Reference scores on the built-in task's held-out set, and what an episode costs without a model."""

import tempfile
import time
from pathlib import Path
from typing import Any

from diptych import toolkit
from diptych.toolkit import clarification
from diptych.toolkit.episodes.task import MAX_QUESTIONS, Task


def empty(episode: Any) -> tuple[str, dict[str, Any]]:
    """Propose the required keys with no values."""
    return "propose_plan", {"plan": dict.fromkeys(episode.opening["required_keys"])}


def perfect(episode: Any) -> tuple[str, dict[str, Any]]:
    """Know which fields are hidden, ask about those alone, and propose what the user said."""
    hidden = list(Task(episode.scenario).hidden.items())[:MAX_QUESTIONS]
    if len(episode.steps) < len(hidden):
        return "ask_question", {"question": f"{hidden[len(episode.steps)][0]}?"}
    return "propose_plan", {"plan": dict(hidden)}


def main() -> None:
    conditions = [toolkit.Condition(policy.__name__, policy) for policy in (empty, clarification.baseline, perfect)]
    with tempfile.TemporaryDirectory() as folder, clarification.serve() as served:
        for name, env in (("in process", None), ("served", served.url)):
            began = time.process_time()
            run = toolkit.play(clarification.scenarios(), conditions, env, store=Path(folder, name), progress=False)
            print(f"{name}: {1000 * (time.process_time() - began) / len(run.frame()):.1f} ms of CPU a move")
            scores = run.score().pivot_table("score", "condition", "task_id", margins=True)
            print(scores.drop("All").round(2).to_string())


if __name__ == "__main__":
    main()
