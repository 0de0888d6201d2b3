"""What a check-up promises around its findings: its store, its limits, its reports and its command."""

import json
import re
from dataclasses import replace

import pytest

from diptych import toolkit
from diptych.toolkit.cli import main
from diptych.toolkit.testing import Response, ScriptedServer
from diptych.toolkit.testing.toy import Toy

SMALL = {"items": 3, "progress": False}


def test_a_finished_store_sends_nothing_and_opens_as_a_run(serve, store):
    proxy = serve("ignore_stop")
    first = toolkit.checkup(proxy.endpoint(), "sampling", store=store, **SMALL)
    sent = len(proxy.requests)
    assert toolkit.checkup(proxy.endpoint(), "sampling", store=store, **SMALL).to_dict() == first.to_dict()
    assert len(proxy.requests) == sent == len(toolkit.open_run(store).frame())


def test_a_budget_stops_it_and_a_larger_one_pays_for_nothing_twice(serve, store):
    proxy = serve()
    stopped = toolkit.checkup(proxy.endpoint(), "streaming", store=store, token_budget=1500, **SMALL)
    assert not stopped.passed
    assert "token budget" in stopped.headline
    assert 0 < stopped.to_dict()["spent"]["tokens"] <= 1500
    resumed = toolkit.checkup(proxy.endpoint(), "streaming", store=store, token_budget=10**6, **SMALL)
    assert resumed.passed
    assert len(proxy.requests) == resumed.to_dict()["spent"]["requests"]


def test_a_store_is_refused_to_another_build(serve, store):
    proxy = serve()
    proxy.pages["/version"] = {"version": "1"}
    toolkit.checkup(proxy.endpoint(), "images", store=store, **SMALL)
    proxy.pages["/version"] = {"version": "2"}
    with pytest.raises(toolkit.StoreError, match="another version"):
        toolkit.checkup(proxy.endpoint(), "images", store=store, **SMALL)


def test_each_seed_draws_its_own_items(serve):
    proxy, prompts = serve(), []
    for seed in (0, 0, 1):
        proxy.requests.clear()
        toolkit.checkup(proxy.endpoint(), "images", seed, **SMALL)
        prompts.append({json.dumps(each["messages"]) for each in proxy.requests})
    assert prompts[0] == prompts[1]
    assert not prompts[0] & prompts[2]


def test_what_the_server_refuses_is_untested_with_the_flag_and_no_pass():
    toy = Toy()
    with ScriptedServer(lambda body: Response("No tools.", status=400) if "tools" in body else toy(body)) as server:
        found = toolkit.checkup(server.endpoint(), ["tools", "reasoning"], **SMALL)
    assert found.frame()["outcome"].tolist() == ["untested", "untested"]
    assert "--tool-call-parser" in found.frame()["evidence"][0]
    assert (found.passed, found.faults) == (False, [])


def test_a_server_that_ignores_the_prompt_does_not_pass():
    with ScriptedServer(lambda body: "Fine.") as server:
        assert not toolkit.checkup(server.endpoint(), "streaming", **SMALL).passed


def test_a_server_that_dies_does_not_pass():
    toy = Toy()
    with ScriptedServer(lambda body: Response(drop=True) if len(server.requests) > 30 else toy(body)) as server:
        found = toolkit.checkup(server.endpoint(retries=0), "streaming", progress=False)
    assert (found.passed, found.faults) == (False, [])
    assert "stopped answering" in found.headline


def test_a_hosted_service_needs_a_word_first(serve):
    proxy = serve()
    with pytest.raises(toolkit.InputError, match=r"[\d,]+ tokens.*confirm=True"):
        toolkit.checkup(proxy.endpoint(preset="fireworks"), "images", **SMALL)
    assert proxy.requests == []
    assert toolkit.checkup(proxy.endpoint(preset="fireworks"), "images", confirm=True, **SMALL).passed


@pytest.mark.parametrize(
    ("options", "message"), [({"areas": ["tool"]}, "tools"), ({"areas": "uptime"}, "minutes="), ({"seed": -1}, "seed")]
)
def test_bad_arguments_are_refused(dead_url, options, message):
    with pytest.raises(toolkit.InputError, match=message):
        toolkit.checkup(toolkit.Endpoint(dead_url, "m"), **options)


def test_reports_keep_a_reply_as_text_and_hold_no_key(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVER_KEY", key := "sk-0a1b2c3d4e5f6a7b8c9d")
    with ScriptedServer(lambda body: f'<script>alert(1)</script> ``` """ {key}<|im_end|>') as server:
        found = toolkit.checkup(server.endpoint(api_key_env="SERVER_KEY"), ["template", "context"], **SMALL)
    files = [found.save(tmp_path / f"report.{kind}") for kind in ("md", "html", "json", "txt")]
    texts = {path.name: path.read_text() for path in (*files, *found.write_repro(tmp_path))}
    assert not any(key in text or server.url in text for text in texts.values())
    assert "<script>" not in texts["report.html"]
    assert "data:image/png" in texts["report.html"]
    assert "````text" in texts["report.md"]
    assert json.loads(texts["report.json"])["faults"][0]["area"] == "template"
    compile(texts["template.py"], "template.py", "exec")
    with pytest.raises(toolkit.InputError, match="format"):
        found.save(found.path)


def test_the_command_finds_the_model_and_exits_with_the_finding(serve, tmp_path, capsys, dead_url):
    proxy = serve("ignore_schema")
    words = ["checkup", proxy.url, "--area", "structured", "--items", "3"]
    assert main([*words, "--json", "-o", str(tmp_path / "r.md"), "--repro", str(tmp_path / "repro")]) == 1
    assert json.loads(capsys.readouterr().out)["areas"][0]["outcome"] == "fault"
    assert (tmp_path / "r.md").exists()
    assert (tmp_path / "repro" / "structured.py").exists()
    proxy.fault = None
    assert main(words) == 0
    assert main(["checkup", proxy.url, "--area", "reasoning"]) == 2
    assert main(["checkup", dead_url]) == 2
    assert "--model" in capsys.readouterr().err


def test_progress_expects_no_more_than_fits_in_the_time_limit(capsys, monkeypatch):
    monkeypatch.setattr("diptych.toolkit.engine.progress.LOG_SECONDS", 0)
    monkeypatch.setattr("diptych.toolkit.checkups.sending.Sender.elapsed", 285.0)  # half of the limit
    toy = Toy()
    with ScriptedServer(lambda request: replace(toy(request), delay=0.02)) as server:
        toolkit.checkup(server.endpoint(), "sampling")
    counts = [tuple(map(int, each)) for each in re.findall(r"([1-9]\d*)/(\d+) requests", capsys.readouterr().err)]
    assert len(counts) > 1
    assert all(total <= 2 * (done + 1) for done, total in counts)


@pytest.mark.parametrize(("quick", "concurrency", "crowd"), [(60, None, 16), (0, None, 4), (0, 12, 12)])
def test_a_slow_server_gets_a_small_crowd_unless_one_is_asked_for(serve, monkeypatch, quick, concurrency, crowd):
    monkeypatch.setattr("diptych.toolkit.checkups.calibration.QUICK_SECONDS", quick)
    found = toolkit.checkup(serve().endpoint(concurrency=concurrency), "load", **SMALL)
    assert found.frame()["evidence"][0].startswith(f"A crowd was {crowd} requests. Passed")
