"""The demo's choices, with a scripted server in the local model's place. `.ci/wheel` runs it on the real one."""

import pytest

from diptych import toolkit
from diptych.toolkit.cli import main
from diptych.toolkit.testing import Response


@pytest.fixture
def models(server, monkeypatch):
    """The names of the models that were asked for. Granite is missing while "offline" is among them."""
    asked = []

    def endpoint(model, edition):
        if "granite" in asked[-1] and "offline" in asked:
            raise toolkit.EndpointError("Hugging Face cannot be reached.")
        return server.endpoint(edition)

    monkeypatch.setattr(toolkit.LocalModel, "__init__", lambda _, name, **settings: asked.append(name))
    monkeypatch.setattr(toolkit.LocalModel, "endpoint", endpoint)
    monkeypatch.setattr(toolkit.LocalModel, "stop", lambda _: None)
    return asked


def test_it_ends_in_the_diff_with_a_margin_on_record(models, server, tmp_path, capsys):
    right = {each.messages[-2]["content"]: each.messages[-1] for each in toolkit.demo_conversations(tools=True)}

    def script(request):
        if "tools" in request and request["model"] == "F16":
            return Response(tool_calls=right[request["messages"][-1]["content"]]["tool_calls"])
        return "I can't."

    server.script = script
    assert main(["demo", "-o", str(tmp_path)]) == 0
    assert '"q4_k_m" against "f16": tool calls fell from 32 to 0 of 32' in capsys.readouterr().out
    assert {path.suffix for path in tmp_path.glob("finding.*")} >= {".db", ".html", ".png"}
    assert not [each for each in toolkit.diff(tmp_path / "finding.db", margin=0.1).warnings if "margin" in each]
    assert models == ["ibm-granite/granite-4.0-350m"]


@pytest.mark.filterwarnings("ignore:With 2 items")
def test_without_granite_it_says_so_and_that_folder_resumes_on_smollm2(models, server, tmp_path, capsys):
    models.append("offline")
    command = ["demo", "--conversations", "2", "-o", str(tmp_path)]
    assert main(command) == 0
    assert "uses SmolLM2" in capsys.readouterr().err
    models.clear()
    assert main(command) == 0
    assert (models, len(server.requests)) == (["HuggingFaceTB/SmolLM2-135M-Instruct"], 24)


@pytest.mark.parametrize("shows_tools", [True, False])
def test_on_ones_own_server_tools_are_tried_only_if_the_model_sees_them(server, tmp_path, shows_tools):
    def script(request):
        seen = str(request["messages"]) + (str(request.get("tools", "")) if shows_tools else "")
        usage = {"prompt_tokens": len(seen.split()), "completion_tokens": 1}
        return Response(body={"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}], "usage": usage})

    server.script = script
    assert main(["demo", "--url", server.url, "--model", "m", "-o", str(tmp_path)]) == 0
    (store,) = tmp_path.glob("*.db")
    assert toolkit.open_run(store).frame()["item"].nunique() == (64 if shows_tools else 32)
