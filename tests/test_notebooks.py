"""To save notebooks with fresh outputs, at full size: python tests/test_notebooks.py notebooks/*.ipynb"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parent.parent / "notebooks"
NOTEBOOKS = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
WIDGET = "application/vnd.jupyter.widget-view+json"


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def executed(path, folder):
    """Run a notebook in an empty folder, and keep only the static form of each widget."""
    for data in FOLDER.glob("*.csv"):
        shutil.copy(data, folder)
    notebook = nbformat.read(path, as_version=4)
    settings = {"timeout": 900, "record_timing": False, "store_widget_state": False}
    NotebookClient(notebook, resources={"metadata": {"path": folder}}, **settings).execute()
    for cell in (cell for cell in notebook.cells if "outputs" in cell):
        cell.outputs = [output for output in cell.outputs if WIDGET not in output.get("data", {})]
    return notebook


@NOTEBOOKS
def test_a_notebook_is_saved_with_a_figure_and_nothing_private(path):
    notebook = nbformat.read(path, as_version=4)
    assert any("image/png" in output.get("data", {}) for output in outputs(notebook))
    assert "error" not in {output.output_type for output in outputs(notebook)}
    assert not any(mark in path.read_text() for mark in (".venv/", "/home/", "/tmp/", ".cache/", "jupyter.widget"))


@pytest.mark.model
@NOTEBOOKS
def test_a_notebook_runs_at_a_small_size(path, need, tmp_path, monkeypatch):
    need("ollama", "llama-server")
    monkeypatch.setenv("DIPTYCH_ITEMS", "3")
    monkeypatch.delenv("MPLBACKEND")
    assert any("image/png" in output.get("data", {}) for output in outputs(executed(path, tmp_path)))


if __name__ == "__main__":
    os.environ.pop("MPLBACKEND", None)
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            nbformat.write(executed(name, scratch), name)
