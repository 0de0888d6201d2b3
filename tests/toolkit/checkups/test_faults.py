"""Planted faults are named in their area, their repro scripts work, and a weak model is no fault."""

import json
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binom

from diptych import toolkit
from diptych.toolkit.checkups.areas import AREAS
from diptych.toolkit.checkups.evidence import Tally, missed_share
from diptych.toolkit.checkups.repro import attempts_for
from diptych.toolkit.checkups.repro_client import shows
from diptych.toolkit.checkups.rules import GAIN, LOSS, PASS, damage
from diptych.toolkit.testing import FaultProxy, ScriptedServer
from diptych.toolkit.testing.toy import Toy

FAULTS = FaultProxy.faults
QUICK = {"calls_in_text", "ignore_streamed_schema", "cut_prompt", "thoughts_in_answer", "stale_image"}
PLANTED = [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in FAULTS if name != "wear_out"]


def check(proxy, areas, protocol="chat", **options):
    endpoint = proxy.endpoint("Qwen3-8B", protocol=protocol)  # a model that is known to have a switch for thinking
    return toolkit.checkup(endpoint, areas, **{"items": 4, "progress": False, **options})


def exit_status(script, url):
    ran = subprocess.run([sys.executable, "-I", "-S", script, url], capture_output=True, text=True)
    assert "Traceback" not in ran.stderr, ran.stderr
    return ran.returncode


def assert_repro_tells(found, proxy, folder):
    (script,) = found.write_repro(folder)
    assert script.name == f"{found.faults[0].area}.py"
    assert exit_status(script, proxy.url) == 1
    proxy.fault = None
    assert exit_status(script, proxy.url) == 0


@pytest.mark.parametrize("name", PLANTED)
def test_a_fault_is_named_in_its_area_and_reproduced(serve, tmp_path, name):
    area = FAULTS[name]
    endless = 60 if name == "wrong_after_cancel" else 0  # so that no stream ends before it is cancelled
    proxy = serve(name, Toy(thinks=area == "reasoning", sees=True, delay=endless), hide=True)
    found = check(proxy, area, items=6)
    assert found.frame()[["area", "outcome"]].to_numpy().tolist() == [[area, "fault"]]
    assert not found.passed
    assert found.headline.startswith(f"1 fault. {area}: ")
    assert_repro_tells(found, proxy, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["drop_system", "stream_loses_end", "arguments_lose_newlines", "bad_full_hit"])
def test_a_fault_in_one_request_of_five_is_found(serve, name):
    found = check(serve(name, rate=0.2, hide=True), FAULTS[name], items=30)
    assert [fault.area for fault in found.faults][:1] == [FAULTS[name]]


@pytest.mark.parametrize(
    ("name", "spoilt"),
    [
        ("leak_tokens", "structured"),
        ("stream_loses_end", "structured"),
        ("answer_in_thoughts", "structured"),
        ("long_prompt_garbage", "cache"),
        ("stale_prefix", "template"),
    ],
)
def test_the_headline_names_the_cause_and_not_what_it_spoils(serve, name, spoilt):
    found = check(serve(name, Toy(thinks=FAULTS[name] == "reasoning")), [FAULTS[name], spoilt], items=3)
    assert found.headline.startswith(f"1 fault. {FAULTS[name]}: ")
    assert found.headline.endswith(f"That may explain the failures in {spoilt}.")


@pytest.mark.parametrize("protocol", ["messages", "responses"])
def test_the_other_protocols_are_checked_and_reproduced(serve, tmp_path, protocol):
    proxy = serve("streamed_arguments_lose_newlines")
    found = check(proxy, ["tools", "sampling"], protocol, items=3)
    assert [fault.check for fault in found.faults] == ["tools.streamed"]
    assert "Not tested: " in found.frame().set_index("area").loc["sampling", "evidence"]
    assert_repro_tells(found, proxy, tmp_path)


def test_a_sound_server_passes_in_every_area():
    with ScriptedServer(Toy(thinks=True, sees=True)) as server:
        found = toolkit.checkup(server.endpoint(), items=3, progress=False)
    assert found.passed
    assert found.headline == "No fault found in 11 areas."
    assert set(found.checks["outcome"]) == {"ok"}


@pytest.mark.slow
@pytest.mark.parametrize("errs", [0.2, 0.5])
def test_a_weak_model_is_no_fault(errs):
    toy, sent = Toy(errs=errs, sees=True), Counter()

    def script(request):
        """Err at random, and yet alike in every run, in whatever order the checks get their turns."""
        sent[body := json.dumps(request, sort_keys=True)] += 1
        toy.rng.seed(f"{body}{sent[body]}")
        return toy(request)

    with ScriptedServer(script) as server:
        assert toolkit.checkup(server.endpoint(), items=15, progress=False).faults == []


def test_greedy_replies_that_vary_are_not_blamed_on_top_p():
    with ScriptedServer(Toy(errs=0.5)) as server:
        assert toolkit.checkup(server.endpoint(), "sampling", 3, items=3, progress=False).faults == []


def test_many_tools_are_shrunk_to_the_first_that_is_lost(serve):
    (fault,) = check(serve("drop_late_tools"), "tools", items=3).faults
    assert fault.smallest == "17 tools"


def test_uptime_finds_a_server_that_wears_out(serve, monkeypatch):
    monkeypatch.setattr("diptych.toolkit.testing.faults.WORN_OUT_AFTER", 92)
    found = check(serve("wear_out"), [], minutes=0.005, items=20)
    assert [fault.area for fault in found.faults] == ["uptime"]


def test_a_broken_cache_is_found_again_with_the_same_seed(serve):
    proxy = serve("bad_full_hit")
    assert "cache.full" in [fault.check for fault in check(proxy, "cache").faults]
    assert not check(proxy, "cache").passed


def test_the_sequential_test_keeps_its_level_however_long_it_goes_on():
    check_, rng, alarms = AREAS["cache"].checks[0], np.random.default_rng(0), 0
    for outcomes in rng.choice([LOSS, GAIN, PASS], (300, 60), p=[0.26, 0.24, 0.5]):
        tally = Tally("cache", check_, 0.05)
        for outcome in outcomes:
            tally.add((outcome, ""), None, {})
            if tally.is_fault:
                alarms += 1
                break
    assert alarms <= 15


def test_the_share_that_is_ruled_out_is_the_textbook_bound():
    assert missed_share(0, 14) == pytest.approx(1 - 0.05 ** (1 / 14))
    assert missed_share(0, 59) < 0.05 < missed_share(0, 58)


@pytest.mark.parametrize(
    ("got", "named"),
    [
        ('say "é" now', "lose their newlines"),
        ('say "é"\\nnow', "lose their newlines"),
        ("say é\nnow", "lose their quotes"),
        ('say "Ã©"\nnow', "lose their non-ASCII characters"),
        ('say "é"\nno', "lose their end"),
        ("say ‘é’\nnow", ""),  # noqa: RUF001 - Granite writes this itself
        ('Say "é"\nnow', ""),
    ],
)
def test_only_mechanical_damage_is_the_servers(got, named):
    assert damage('say "é"\nnow', got) == named


def test_garbage_that_spoils_the_controls_too_is_no_weak_model(serve, tmp_path):
    async def empty_unless_short(request, traffic):
        reply = await traffic.ask(request)
        return replace(reply, content="") if len(str(request["messages"])) > 500 else reply

    proxy = serve(empty_unless_short)
    found = check(proxy, "cache")
    assert found.headline.startswith("1 fault. cache: some replies are empty")
    assert_repro_tells(found, proxy, tmp_path)


def test_a_check_that_only_lost_is_not_ok_when_time_runs_out():
    tally = Tally("images", AREAS["images"].checks[0], 0.001)
    for _ in range(3):
        tally.add((LOSS, "images are ignored"), None, {})
    assert (tally.is_fault, tally.is_tested, tally.is_undecided) == (False, False, True)


def test_a_check_whose_controls_all_failed_does_not_blame_the_clock():
    tally = Tally("load", AREAS["load"].checks[0], 0.001)
    for _ in range(8):
        tally.add((GAIN, ""), None, {})
    assert tally.why_untested == "the model fails at this"


async def middle_cut(request, traffic):
    words = request["messages"][-1]["content"].split(" ")
    kept = words if len(words) < 900 else words[: len(words) // 4] + words[-len(words) // 4 :]
    return await traffic.ask(request | {"messages": [{"role": "user", "content": " ".join(kept)}]})


async def late_words_dropped(request, traffic):
    reply = await traffic.ask(request)
    kept = [word for place, word in enumerate(reply.content.split(" ")) if place < 100 or place % 6]
    return replace(reply, content=" ".join(kept))


@pytest.mark.parametrize(("fault", "area"), [(middle_cut, "context"), (late_words_dropped, "generation")])
def test_quiet_losses_in_long_texts_are_found(serve, fault, area):
    assert check(serve(fault, hide=True), area, items=3).headline.startswith(f"1 fault. {area}")


@pytest.mark.parametrize("share", [0.1, 0.2, 0.35, 0.5, 0.7, 1.0])
def test_a_repro_rarely_misses_a_fault_that_comes_and_goes(share):
    attempts, needed = attempts_for(share)
    assert binom.cdf(needed - 1, attempts, share) < 0.005
    assert binom.cdf(needed - 1, attempts, 0.75 * share) < 0.05


@pytest.mark.parametrize("noise", [0.03, 0.1, 0.25])
def test_a_repro_is_rarely_wrong_where_replies_vary_by_chance(noise):
    rng, server = np.random.default_rng(0), SimpleNamespace(ask=lambda item, labels: {})
    attempts, needed = attempts_for(0.2)
    fault = {"fault": "", "expected": "", "attempts": attempts, "needed": needed, "pause": None}
    fault["items"] = [{"requests": {}, "facts": {}}]

    def statuses(share):
        def rule(answers):
            control_fails, varied_fails = rng.random() < noise, rng.random() < noise or rng.random() < share
            return (PASS if control_fails == varied_fails else GAIN if control_fails else LOSS), ""

        return Counter(shows(fault, rule, server) for _ in range(400))

    assert statuses(0)[1] <= 0.05 * 400
    assert statuses(0.4)[0] <= 0.05 * 400
