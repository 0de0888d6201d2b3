"""Time the grading of HumanEval's 164 reference solutions, sandbox on, against human-eval's executor.

    python -m venv peer && peer/bin/pip install human-eval==1.0.3
    python benchmarks/grading.py peer/bin/python [--problems FILE] [--workers N]

Diptych's time covers a new store, extraction, starting the sandboxes, and saving the grades. The peer runs in a lean
process of its own, since it forks. Neither's imports are timed. The exit status is 1 unless Diptych is twice as fast.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from diptych import toolkit

ROUNDS = 5
PEER = """
import json, sys, time
from concurrent.futures import ThreadPoolExecutor
from human_eval.data import read_problems
from human_eval.execution import check_correctness

problems = list(read_problems().values())
began = time.perf_counter()
with ThreadPoolExecutor(int(sys.argv[1])) as pool:
    results = list(pool.map(lambda each: check_correctness(each, each["canonical_solution"], 10.0), problems))
print(json.dumps([time.perf_counter() - began, sum(each["passed"] for each in results)]))
"""


def theirs(python: str, workers: int) -> tuple[float, float]:
    return tuple(json.loads(subprocess.check_output([python, "-c", PEER, str(workers)])))


def ours(problems: list[toolkit.Problem], workers: int) -> tuple[float, float]:
    samples = [{"task_id": problem.id, "completion": problem.solution} for problem in problems]
    with tempfile.TemporaryDirectory() as folder:
        load, tests = toolkit.import_solutions, toolkit.UnitTests(workers=workers)
        began = time.perf_counter()
        scores = load(samples, problems, store=Path(folder, "run.db"), mode="raw").score(tests)
        return time.perf_counter() - began, scores["score"].sum()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", help="an interpreter that has human-eval")
    parser.add_argument("--problems", default="humaneval")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    problems, ratios = toolkit.load_problems(options.problems), []
    for workers in options.workers:
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:  # so that no round finds a cache warm
            rounds = [
                (fresh.submit(ours, problems, workers).result(), theirs(options.python, workers)) for _ in range(ROUNDS)
            ]
        if any(passed != 164 for pair in rounds for _, passed in pair):
            sys.exit(f"Not all 164 references passed: {rounds}")
        own, peer = (statistics.median(seconds for seconds, _ in side) for side in zip(*rounds, strict=True))
        ratios.append(peer / own)
        print(f"{workers} workers: Diptych {own:.2f} s, human-eval {peer:.2f} s, {peer / own:.1f} times as fast")
    sys.exit(min(ratios) < 2)
