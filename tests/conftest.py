import os
from pathlib import Path

import pytest

from diptych.toolkit import EndpointError
from diptych.toolkit.servers.process import find_program

os.environ["MPLBACKEND"] = "Agg"
ROOT = Path(__file__).parent.parent


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes hold the time, and parallel workers must agree on each test's name."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session")
def missing():
    """Return a function that skips a test for want of something. In CI it fails the test."""

    def stop(reason):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)

    return stop


@pytest.fixture(scope="session")
def data(missing):
    """The folder of public data sets, which is not part of the repository."""
    folder = Path(os.environ.get("DIPTYCH_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        missing("The public data sets are absent. Set DIPTYCH_TEST_DATA to their folder.")
    return folder


@pytest.fixture(scope="session")
def need(missing):
    """Return a function that asks for programs."""

    def check(*programs):
        for program in programs:
            try:
                find_program(program)
            except EndpointError:
                missing(f"{program} is not installed. `make env` installs it with a conda tool.")

    return check


@pytest.fixture(autouse=True)
def close_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")
