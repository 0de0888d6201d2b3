"""The judge that reads its verdict from log-probabilities."""

import math

import pytest

from diptych import judges
from diptych.toolkit import EndpointError
from diptych.toolkit.testing import Response


def with_logprobs(*tokens):
    """A reply of these tokens. A dict gives a token's alternatives and their chances, its own first."""
    options = [token if isinstance(token, dict) else {token: 1.0} for token in tokens]
    listed = [[{"token": text, "logprob": math.log(chance)} for text, chance in each.items()] for each in options]
    logprobs = [each[0] | {"top_logprobs": each} for each in listed]
    return Response("".join(each["token"] for each in logprobs), logprobs=logprobs)


def test_probabilities_come_from_the_verdicts_own_token(judge, server, replayed):
    prose, verdict = {"yes": 0.99, "no": 0.01}, {' "no': 0.4, ' "No': 0.2, ' "y': 0.2, ' "hm': 0.1}
    server.script = lambda request: with_logprobs('{"reason": "\\"label\\": \\"', prose, '", "label":', verdict, '"}')
    judged = judge(strategy="logprobs").evaluate(replayed())
    yes = judged.distribution(vote=3).iloc[0]
    assert (len(server.requests), yes["method"], judged.labels()["label"].item()) == (1, "logprobs", "no")
    assert yes[["probability", "low", "high"]].tolist() == pytest.approx([0.25, 0.2 / 0.9, 0.3 / 0.9])
    assert yes["vote_probability"] == pytest.approx(0.25**3 + 3 * 0.25**2 * 0.75)
    assert judged.scores()["score"].item() == pytest.approx(0.25)


def test_a_forced_unlikely_token_is_no_certainty(judge, server, replayed):
    server.script = lambda request: with_logprobs('{"reason": "", "label": "', {"yes": 0.01, "The": 0.5}, '"}')
    judged = judge(strategy="logprobs").evaluate(replayed())
    assert judged.distribution()["low"][0] == pytest.approx(0.02)
    assert "unlisted tokens" in judged.scores()["caveat"].item()


def test_choices_that_share_a_token_have_no_probabilities(judge, server, replayed):
    rubric = judges.Rubric("?", {"properties": {"a": {"enum": ["very good", "very bad"]}}})
    server.script = lambda request: with_logprobs('{"a": "', "very", " good", '"}')
    assert set(replayed().score(judge(rubric, strategy="logprobs"))["status"]) == {"judge_no_probabilities"}


def test_a_server_without_logprobs_is_never_sampled_instead(judge, server, replayed):
    run = replayed(5)
    with pytest.raises(EndpointError, match="no log-probabilities"):
        run.score(judge(strategy="logprobs", endpoint=server.endpoint(concurrency=1)))
    assert len(server.requests) == 1
