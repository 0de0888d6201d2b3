"""Scripted imitations of real servers and models: what they do by design is no fault, and what they get wrong is."""

import json
from dataclasses import replace

import pytest

from diptych import toolkit
from diptych.toolkit.testing import Response, ScriptedServer
from diptych.toolkit.testing.script import prompt_tokens, tokens
from diptych.toolkit.testing.toy import Toy

THOUGHTS = tokens("Okay so the user asks a thing and I need to read it with care before I answer " * 10)


def check(script, area, *, pages=None, items=3, **settings):
    with ScriptedServer(script) as server:
        server.pages.update(pages or {})
        return toolkit.checkup(server.endpoint("m", retries=0, **settings), area, items=items, progress=False)


def reason(found, name):
    return found.checks.set_index("check").loc[name, "reason"]


def engine(name):
    return {"/v1/models": {"data": [{"id": "m", "owned_by": name}]}}


def always_thinking(shown, header=0):
    """Think for 40 tokens, after a header that is not shown. `shown` is "parsed", "unparsed" or "hidden"."""
    toy = Toy()

    def script(request):
        room = request["max_tokens"] - header - 40
        thoughts = "".join(THOUGHTS[: 40 + min(max(room, -40), 0)])
        if thoughts and request.get("temperature") and request.get("top_p", 1) > 0.1:
            thoughts = f"{request['seed']}{thoughts}"
        usage = {"prompt_tokens": len(prompt_tokens(request)), "completion_tokens": 0}
        reply = Response("", finish_reason="length", fields={"usage": usage})
        reply = toy(request | {"max_tokens": room}) if room > 0 else reply
        reply.fields["usage"]["completion_tokens"] += header + 40 + min(room, 0)
        if shown == "unparsed":
            return replace(reply, content=thoughts + f"\n</think>\n\n{reply.content}" * (room > 0))
        return replace(reply, reasoning=thoughts * (shown == "parsed"))

    return script


def calling(change):
    """Answer as `change` does, given the arguments of the toy's first call."""
    toy = Toy()

    def script(request):
        reply = toy(request)
        function = reply.tool_calls[0]["function"] if reply.tool_calls else None
        return change(function["name"], json.loads(function["arguments"])) if function else reply

    return script


def call(name, arguments):
    made = {"id": "a", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return Response("", tool_calls=[made], finish_reason="tool_calls")


def test_stock_sglang_does_not_promise_a_seed():
    toy = Toy()
    script = lambda request: toy({name: each for name, each in request.items() if name != "seed"})  # noqa: E731
    found = check(script, "sampling", pages=engine("sglang"))
    assert found.passed
    assert reason(found, "sampling.seed") == "SGLang needs --enable-deterministic-inference"
    assert [each.check for each in check(script, "sampling", pages=engine("vllm")).faults] == ["sampling.seed"]


def test_a_default_top_k_of_one_is_overridden():
    toy = Toy()
    assert check(
        lambda body: toy(body if "top_k" in body else body | {"temperature": 0}), "sampling", pages=engine("vllm")
    ).passed


def test_a_cap_within_the_header_of_a_message_is_no_empty_reply():
    assert check(always_thinking("parsed", header=3), "sampling", items=10).faults == []


def test_hidden_thoughts_get_room():
    found = check(always_thinking("hidden"), ["template", "sampling", "reasoning"])
    assert found.faults == []
    assert found.frame()["outcome"].tolist() == ["ok", "untested", "untested"]


def test_thoughts_with_no_parser_are_named_as_that():
    found = check(always_thinking("unparsed"), ["template", "reasoning"])
    assert found.headline.startswith("1 fault. reasoning: thoughts are left in the answer")


def test_a_model_of_an_unknown_name_may_have_no_switch_for_thinking():
    found = check(always_thinking("parsed"), "reasoning")
    assert found.passed
    assert "may have none" in reason(found, "reasoning.switch")


def test_a_model_that_uses_the_tool_on_offer_has_not_lost_its_history():
    toy = Toy()
    found = check(lambda body: call("look_up", {"name": "Al"}) if "tools" in body else toy(body), "template")
    assert found.faults == []
    assert reason(found, "template.own_call") == "the model calls a tool in place of answering"


def test_a_model_may_write_every_value_as_a_string():
    as_text = lambda value: value if isinstance(value, str) else json.dumps(value)  # noqa: E731
    found = check(calling(lambda name, given: call(name, {key: as_text(each) for key, each in given.items()})), "tools")
    assert "tools.nested" not in [each.check for each in found.faults]
    assert "turns nested objects into strings" in reason(found, "tools.nested")


@pytest.mark.parametrize(
    "syntax",
    [
        "<tool_call>{name}\n<arg_key>text</arg_key>\n<arg_value>a</arg_value>\n</tool_call>",
        "[TOOL_CALLS]{name}[ARGS]{arguments}",
        "<\uff5ctool▁calls▁begin\uff5c><\uff5ctool▁call▁begin\uff5c>{name}<\uff5ctool▁sep\uff5c>{arguments}",
        '[{name}(text="a")]',
    ],
)
def test_the_wrong_tool_parser_is_a_fault(syntax):
    found = check(calling(lambda name, given: syntax.format(name=name, arguments=json.dumps(given))), "tools")
    assert found.headline.startswith("1 fault. tools: well-formed calls are left in the text")


def test_a_cache_that_never_hits_is_untested():
    toy = Toy()

    def script(request):
        reply = toy(request)
        reply.fields["usage"]["prompt_tokens_details"] = {"cached_tokens": 0}
        return reply

    assert check(script, "cache").frame()["evidence"].tolist() == ["The server reports no cache hit."]


@pytest.mark.parametrize(
    ("area", "fails"),
    [("structured", lambda body: body.get("stream")), ("context", lambda body: len(prompt_tokens(body)) > 3000)],
)
def test_requests_that_crash_the_server_allow_no_pass(area, fails):
    toy = Toy()
    found = check(lambda body: Response("CUDA out of memory", status=500) if fails(body) else toy(body), area)
    assert (found.passed, found.faults) == (False, [])
    assert "failed (HTTP 500: CUDA out of memory). See the server's log." in found.headline


def test_a_refusal_with_status_500_is_only_untested():
    toy, refusal = Toy(), Response("image input is not supported", status=500)
    found = check(lambda body: refusal if "image_url" in str(body) else toy(body), ["images", "structured"])
    assert found.headline == "No fault found in 1 area. Untested: images."


def test_a_model_that_overlooks_the_system_prompt_has_still_been_sent_it():
    toy = Toy()

    def script(request):
        reply = toy(request | {"messages": [each for each in request["messages"] if each["role"] != "system"]})
        reply.fields["usage"]["prompt_tokens"] = len(prompt_tokens(request))
        return replace(reply, content=f"Word {len(str(request['messages']))}") if request["temperature"] else reply

    found = check(script, "template")
    assert found.faults == []
    assert reason(found, "template.system") == "the model fails at this"


def test_a_model_that_leaves_out_the_last_lines_of_a_copy_does_not_decay():
    toy = Toy()

    def script(request):
        reply = toy(request)
        lines = reply.content.split("\n")
        return replace(reply, content="\n".join(lines[:-2])) if len(lines) > 9 else reply

    assert check(script, "generation").faults == []


def test_a_blind_model_that_always_guesses_red_is_not_said_to_see_an_earlier_image():
    toy = Toy()
    found = check(lambda body: "Red." if "image_url" in str(body) else toy(body), "images")
    assert [each.summary.partition(" (")[0] for each in found.faults] == [
        "an accepted image has no effect on the reply"
    ]
