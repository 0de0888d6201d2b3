"""Long prompts: what the server cuts is a fault, and what the model overlooks is not."""

import re

import pytest

from diptych import toolkit
from diptych.toolkit.checkups.check import QUESTIONS
from diptych.toolkit.testing import FaultProxy, ScriptedServer
from diptych.toolkit.testing.toy import Toy


def check(endpoint):
    return toolkit.checkup(endpoint, "context", items=3, progress=False)


def test_recall_that_fades_with_length_is_measured_and_no_fault():
    toy = Toy()

    def fading(request):
        toy.errs = len(str(request["messages"])) / 20_000
        return toy(request)

    with ScriptedServer(fading) as server:
        found = check(server.endpoint())
    recall = found.recall.groupby("length")["right"].mean()
    assert found.faults == []
    assert recall.iloc[0] > recall.iloc[-1]


def test_a_cut_is_proved_by_the_token_count_and_shrunk(serve, monkeypatch):
    monkeypatch.setattr("diptych.toolkit.testing.faults.LONG_PROMPT", 1400)
    fault, *_ = check(serve("cut_prompt").endpoint()).faults
    assert fault.check == "context.cut"
    assert "is cut to 1,403 without an error" in fault.summary
    assert 1400 < int(fault.smallest.split()[0].replace(",", "")) < 2048


@pytest.mark.parametrize("words", [300, 900, 1500])
def test_a_model_that_gives_up_on_one_wording_past_some_length_is_no_fault(words):
    """Granite 4.0 350M does this, on Ollama and on llama.cpp."""
    toy, wording = Toy(), QUESTIONS[0].partition("? ")[2]

    def evasive(request):
        prompt = request["messages"][-1]["content"]
        toy.errs = float(len(prompt.split()) > words and wording in prompt)
        return toy(request)

    with ScriptedServer(evasive) as server:
        found = check(server.endpoint(facts={"context_length": 4096}))
    assert not found.recall["right"].all()
    assert found.passed


def test_a_cut_is_proved_where_no_context_is_stated_and_the_longest_prompt_only_just_meets_it(monkeypatch):
    """Ollama states no context, and its contexts are powers of two, as the lengths are."""
    monkeypatch.setattr("diptych.toolkit.checkups.areas.context.UNSTATED", 2048)
    monkeypatch.setattr("diptych.toolkit.testing.faults.LONG_PROMPT", 1800)
    with ScriptedServer(Toy()) as server, FaultProxy(server.endpoint(), "cut_prompt") as proxy:
        assert [fault.check for fault in check(proxy.endpoint()).faults] == ["context.cut"]


@pytest.mark.parametrize("context", [None, 4096, 65536])
def test_it_spends_no_more_than_it_states(capsys, context):
    with ScriptedServer(Toy(context=context or 10**6)) as server:
        found = toolkit.checkup(server.endpoint(facts={"context_length": context} if context else {}), "context")
    stated = int(re.search(r"up to about ([\d,]+) tokens", capsys.readouterr().err)[1].replace(",", ""))
    assert stated / 2 < found.to_dict()["spent"]["tokens"] <= stated
