import shutil
import sys
from pathlib import Path

import pytest

from diptych import toolkit


@pytest.fixture(autouse=True)
def bubblewrap(missing):
    if not (shutil.which("bwrap", path=Path(sys.executable).parent) or shutil.which("bwrap")):
        missing("bubblewrap is not installed.")


@pytest.fixture(scope="session")
def problem():
    """`total(xs)` is twice the sum. The prompt gives `List` and a helper, `double`."""
    return toolkit.load_problems(Path(__file__).with_name("code-problem.jsonl"))[0]


@pytest.fixture(scope="session")
def humaneval(data):
    return toolkit.load_problems(data / "humaneval" / "HumanEval.jsonl.gz")
