import json
import random
from collections import Counter

import pytest

from diptych.toolkit.testing import Response

STRAY = {"choices": [{"index": 0, "delta": {"content": "stray"}}]}
FAULTS = {
    "reset": Response(drop=True),
    "stall": Response("late", delay=60),
    "stall midway": Response(events=[STRAY, 60]),
    "429": Response(status=429, headers={"retry-after-ms": "5"}),
    "500": Response(status=500),
    "cut stream": Response(events=[STRAY]),
    "broken stream": Response(events=[STRAY, b'data: {"choi'], drop=True),
    "junk": Response(body=b'\xff\x00{"choices": ['),
    "junk event": Response(events=[STRAY, b"data: \xff]\n\n"]),
    "junk gzip": Response(body=b"not gzip", headers={"Content-Encoding": "gzip"}),
}
FAILURES = {"connection", "timeout", "rate_limited", "server_error", "cut_stream", "bad_response"}


class Storm:
    """Spoils a fifth of the requests. Which ones depends on what they hold, not on the order in which they come."""

    def __init__(self, answer):
        self.answer, self.tries, self.faults = answer, Counter(), []

    def __call__(self, request):
        self.tries[body := json.dumps(request, sort_keys=True)] += 1
        if random.Random(f"{self.tries[body]} {body}").random() >= 0.2:
            return self.answer(request)
        self.faults.append(name := list(FAULTS)[len(self.faults) % len(FAULTS)])
        return FAULTS[name]


@pytest.mark.parametrize("kind", ["replay", "solve", "play", "judge"])
def test_in_a_storm_each_row_has_one_status_and_its_own_reply(kind, child, server, undisturbed, tmp_path):
    expected, storm = {key: text for key, _, text in undisturbed(kind)}, Storm(child.answer)
    server.script = storm
    for attempt, retries in enumerate((0, 2)):
        rows = child.work(kind, server.url, tmp_path / f"{attempt}.db", timeout=1, retries=retries, concurrency=16)
        keys, failed = [key for key, _, _ in rows], [status for _, status, _ in rows if status != "ok"]
        assert len(keys) == len(set(keys))
        # An episode ends at the move that failed.
        assert {key for key in expected if kind != "play" or key.endswith(" 1)")} <= set(keys) <= set(expected)
        assert all(text == expected[key] if status == "ok" else not text for key, status, text in rows)
        assert {status.removeprefix("judge_") for status in failed} <= FAILURES
        assert retries or len(failed) >= len(storm.faults) > 0
    server.script = child.answer
    for attempt in range(2):
        assert sorted(child.work(kind, server.url, tmp_path / f"{attempt}.db")) == undisturbed(kind)
    assert kind != "replay" or set(storm.faults) == set(FAULTS)
