"""What a server can do to a judge's prompt or verdict."""

import json
import math

import pytest

from diptych.toolkit.testing import Response


def test_a_prompt_that_the_server_cut_gives_no_vote(judge, server, replayed):
    verdict, run = json.dumps({"reason": "-", "label": "yes"}), replayed()
    server.script = lambda request: Response(verdict, fields={"usage": {"prompt_tokens": 4, "completion_tokens": 9}})
    judged = judge(strategy="single").evaluate(run)
    assert judged.frame()["verdict"].isna().all()
    assert "cut the prompt" in judged.rollouts()["problem"].iloc[0]
    server.script = lambda request: verdict
    assert run.score(judge(strategy="single"))["score"].tolist() == [1]


def test_white_space_before_the_value_does_not_sharpen_its_probability(judge, server, replayed):
    def token(text, chances):
        listed = [{"token": each, "logprob": math.log(chance)} for each, chance in (chances or {text: 1}).items()]
        return next(each for each in listed if each["token"] == text) | {"top_logprobs": listed}

    steps = [
        ('{"reason": "-", "label":', None),
        ("\n", {' "yes': 0.5, ' "no': 0.4, "\n": 0.1}),
        ('"yes', {'"yes': 0.96, '"no': 0.04}),
        ('"}', None),
    ]
    text = "".join(each for each, _ in steps)
    server.script = lambda request: Response(text, logprobs=[token(*each) for each in steps])
    assert replayed().score(judge(strategy="logprobs"))["score"].tolist() == pytest.approx([0.5 + 0.1 * 0.96])
