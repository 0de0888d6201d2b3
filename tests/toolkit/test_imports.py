import subprocess
import sys

HEAVY = {"matplotlib", "seaborn", "ipywidgets", "ray"}


def imported_by(program):
    program = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {program}"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()[-1].split())


def test_help_imports_nothing_heavy():
    modules = imported_by("from diptych.toolkit.cli import main; main(['--help'])")
    assert "diptych.toolkit.cli" in modules
    assert not modules & {*HEAVY, "pandas"}


def test_no_name_of_the_toolkit_imports_plots_widgets_or_ray():
    modules = imported_by("from diptych.toolkit import *")
    assert "diptych.toolkit.chat.workload" in modules
    assert not modules & HEAVY


def test_replay_imports_no_statistics_templates_or_sdk():
    assert not imported_by("from diptych.toolkit import replay") & {"scipy", "jinja2", "openai"}
