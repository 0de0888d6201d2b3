from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parent.parent / "notebooks"
NOTEBOOKS = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


@NOTEBOOKS
def test_a_notebook_is_saved_with_a_figure_and_nothing_private(path):
    notebook = nbformat.read(path, as_version=4)
    assert any("image/png" in output.get("data", {}) for output in outputs(notebook))
    assert "error" not in {output.output_type for output in outputs(notebook)}
    assert "widgets" not in notebook.metadata
    assert not any(mark in path.read_text() for mark in (".venv/", "/home/", "/tmp/", ".cache/"))


@pytest.mark.model
@NOTEBOOKS
def test_a_notebook_runs_at_a_small_size(path, need, tmp_path, monkeypatch):
    need("ollama", "llama-server")
    monkeypatch.setenv("DIPTYCH_ITEMS", "3")
    monkeypatch.delenv("MPLBACKEND")
    for data in FOLDER.glob("*.csv"):
        (tmp_path / data.name).symlink_to(data)
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert any("image/png" in output.get("data", {}) for output in outputs(notebook))
