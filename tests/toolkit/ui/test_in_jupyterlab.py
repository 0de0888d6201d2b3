"""The workbench in real JupyterLab, against a scripted server. Set DIPTYCH_SCREENSHOTS to a folder to see it."""

import os
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from diptych import toolkit
from diptych.toolkit.testing import Response

pytestmark = pytest.mark.slow

lab = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("lab.py"))))
MARKUP = '<img src=x onerror="window.broken=1"><b id=bold>$5</b> or $6 🎉'
NEW = f"new {MARKUP}"
SET_UP = """
from diptych import toolkit
chat = lambda n: [dict(role="user", content=f"question {{n}}"), dict(role="assistant", content=f"answer {{n}}.")]
chats = [{{"id": f"c{{n}}", "messages": chat(n)}} for n in range(40)]
arms = [
    toolkit.Condition(name, toolkit.Endpoint({url!r}, model, concurrency=1))
    for name, model in [("old", "old"), ({new!r}, "new")]
]
"""
START = 'live = toolkit.start(toolkit.replay, chats, arms, store="run.db", margin=0.15)\nlive'
EXPLORE = "run = live.wait()\nrun.score(toolkit.Contains())\nexplorer = toolkit.explore(run, page_size=3)\nexplorer"


def answer(request):
    """The new model gets two questions wrong, one of them at a length of a megabyte, and fails on a third."""
    number = request["messages"][-1]["content"].split()[-1]
    odd = {"3": f"Perhaps {MARKUP}", "4": "on and " * 150_000, "5": Response(f"No: {MARKUP}", status=400)}
    return odd.get(number, f"answer {number}.") if request["model"] == "new" else f"answer {number}."


@pytest.fixture(autouse=True)
def chromium(missing):
    if lab.find_chromium() is None:
        missing("Chromium is not installed. On Debian: apt install chromium")


def assert_plain(page):
    assert page.evaluate("window.broken") is None
    assert page.locator("#bold, img[src=x], mjx-container").count() == 0


def test_a_study_from_start_to_label(server, tmp_path):
    cells = [
        SET_UP.format(url=server.url, new=NEW),
        START,
        EXPLORE,
        "print(sorted(explorer.selection['item']))",
        "toolkit.verdict_panel(run)",
        "toolkit.label(run, 'Is it right?')",
    ]
    server.script = lambda request: answer(request) if len(server.requests) <= 12 else Response(delay=600)
    with lab.open_notebook(tmp_path, cells) as notebook:
        notebook.run(0)
        panel = notebook.run(1)
        expect(panel).to_contain_text("12 of 80 requests")
        expect(panel).to_contain_text("Running")
        panel.locator(".diptych-stop").click()
        expect(panel).to_contain_text("Stopped")
        run = toolkit.open_run(tmp_path / "run.db")
        assert (run.frame()["status"] == "cancelled").sum() == 68

        paid = (run.frame()["status"] == "ok").sum()
        server.requests.clear()
        server.script = answer
        panel.locator(".diptych-resume").click()
        expect(panel).to_contain_text("Finished")
        expect(panel).to_contain_text(f"No: {MARKUP}")
        assert len(server.requests) == 80 - paid

        explorer = notebook.run(2)
        expect(explorer).to_contain_text("1–3 of 40")
        explorer.get_by_role("button", name="Flips").click()
        expect(explorer.locator(".dx-card")).to_have_count(2)
        expect(notebook.run(3)).to_contain_text("['c3', 'c4']")
        explorer.locator(".diptych-search input").fill("perhaps")
        expect(explorer.locator(".dx-card")).to_have_count(1)
        expect(explorer).to_contain_text(f"Perhaps {MARKUP}")

        verdict = notebook.run(4)
        expect(verdict).to_contain_text("Inconclusive")
        expect(verdict).not_to_contain_text("after the fact")
        verdict.locator(".diptych-margin input").fill("0.3")
        verdict.locator(".diptych-margin input").press("Tab")
        expect(verdict).to_contain_text("Equivalent")
        expect(verdict).to_contain_text("after the fact")
        expect(verdict.locator(".diptych-code")).to_contain_text("margin=0.3")

        labeller = notebook.run(5)
        labeller.get_by_role("button", name="yes").click()
        expect(labeller).to_contain_text("1 label")
        assert set(run.labels()["label"]) == {"yes"}
        assert run.labels()["item"].nunique() == 1

        if folder := os.environ.get("DIPTYCH_SCREENSHOTS"):
            for theme in ("Dark", "Light"):
                notebook.theme(theme)
                for name, part in {"live": panel, "explorer": explorer, "verdict": verdict, "label": labeller}.items():
                    part.screenshot(path=Path(folder) / f"{name}-{theme.lower()}.png")
        verdict.get_by_role("button", name="Show replies").click()
        expect(verdict).to_contain_text("1–5 of 40")
        assert_plain(notebook.page)


def test_a_report_loads_nothing_and_shows_markup_as_text(server, store, tmp_path):
    exec(SET_UP.format(url=server.url, new=NEW), made := {})
    server.script = answer
    toolkit.replay(made["chats"], made["arms"], store=store).score(toolkit.Contains())
    toolkit.report(store, path := tmp_path / "report.html")
    with lab.browser_page() as page:
        loaded = []
        page.on("request", lambda request: loaded.append(request.url))
        page.goto(path.as_uri())
        expect(page.locator("body")).to_contain_text(f"Perhaps {MARKUP}")
        assert [url for url in loaded if not url.startswith("data:")] == [path.as_uri()]
        assert_plain(page)
