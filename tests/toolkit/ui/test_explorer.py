import html
import json
import math
import re
import sqlite3
from contextlib import closing
from html.parser import HTMLParser

import pandas as pd
import pytest

from diptych import judges, toolkit
from diptych.toolkit import clarification
from diptych.toolkit.testing import Response, ScriptedServer
from diptych.toolkit.ui.differences import largest_differences

HOSTILE = '</code></pre><script>alert(1)</script><img src=x onerror="alert(2)"> $5 or $6 🎉'


def control(explorer, name):
    boxes = [explorer.widget, *explorer.widget.children]
    return next(c for box in boxes for c in getattr(box, "children", ()) if f"diptych-{name}" in c._dom_classes)


def cards(explorer):
    return control(explorer, "cards").value.split("</style>")[-1]


def words(markup):
    """Return the text that a reader sees."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", re.sub(r"</?(del|ins|mark)>", "", markup))).split())


def items(explorer):
    return explorer.selection["item"].tolist()


def imported(store, replies, reference="right"):
    """Make a run of one-turn conversations. `replies` maps an item to its arms' replies, each a text or a dict."""
    rows = [
        {"item": item, "turn": 1, "condition": arm, "sample": sample, "status": "ok"}
        | (each if isinstance(each, dict) else {"content": each})
        for item, arms in replies.items()
        for arm, samples in arms.items()
        for sample, each in enumerate(samples if isinstance(samples, list) else [samples])
    ]
    conversations = [
        {"id": item, "family": ["travel", "food"][number % 2], "level": number}
        | {"messages": [{"role": "user", "content": f"ask {item}"}, {"role": "assistant", "content": reference}]}
        for number, item in enumerate(replies)
    ]
    return toolkit.import_replies(rows, conversations, store=store)


def points(reply):
    return float(reply.content.split()[0])


@pytest.fixture
def run(store):
    return imported(
        store,
        {
            "same": {"a": "1 fine", "b": "1 fine"},
            "down": {"a": "1 so it is", "b": "0.5 so it is"},
            "up": {"a": "0 in Lisbon", "b": "1 in Lisbon"},
            "reworded": {"a": "1 yes", "b": "1 quite so indeed"},
            "broken": {"a": "1 fine", "b": {"status": "timeout", "error": "No answer in 9 s."}},
        },
    )


@pytest.fixture
def scored(run):
    run.score(points, toolkit.Contains())
    return run


def test_pairs_are_sorted_by_the_size_of_the_difference_and_then_by_wording(scored):
    selection = toolkit.explore(scored.path).selection
    assert selection["item"].tolist() == ["up", "down", "reworded", "same", "broken"]
    assert selection["difference"].tolist()[:4] == [1, -0.5, 0, 0]
    assert selection.loc[0, ["baseline_reply", "candidate_reply", "family"]].tolist() == [
        *("0 in Lisbon", "1 in Lisbon", "travel")
    ]


def test_with_no_scores_the_order_is_by_wording(run):
    explorer = toolkit.explore(run)
    assert items(explorer) == ["reworded", "up", "down", "same", "broken"]
    control(explorer, "show").value = "flips"
    assert "Flips need scores" in control(explorer, "status").value
    assert explorer.selection.empty
    assert "0 of 5 pairs" in repr(explorer)
    run.score(points)
    control(explorer, "reload").click()
    assert items(explorer) == ["up", "down"]


def test_the_filters_combine(scored):
    explorer = toolkit.explore(scored)
    expected = {"flips": ["up", "down"], "worse": ["down"], "better": ["up"], "failures": ["broken"]}
    for show, names in (expected | {"changed": ["up", "down", "reworded"]}).items():
        control(explorer, "show").value = show
        assert items(explorer) == names
    control(explorer, "slice").label = "family: food"
    assert items(explorer) == ["down", "reworded"]
    control(explorer, "search").value = "QUITE so"
    assert items(explorer) == ["reworded"]
    assert "ask reworded" in cards(explorer)
    assert "ask down" not in cards(explorer)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"text": "ask up"}, ["up"]),
        ({"text": "no answer"}, ["broken"]),
        ({"text": ".*"}, []),
        ({"where": {"level": "2"}}, ["up"]),
        ({"where": {"family": "travel", "level": [0, 1, 2]}}, ["up", "same"]),
    ],
)
def test_filters_can_be_given_and_outlast_a_change_of_arms(scored, options, names):
    explorer = toolkit.explore(scored, **options)
    assert items(explorer) == names
    control(explorer, "baseline").value = "b"
    assert items(explorer) == names


def test_choosing_the_other_arm_swaps_the_two_and_the_metric_follows(scored):
    explorer = toolkit.explore(scored, show="worse")
    control(explorer, "candidate").value = "a"
    assert (control(explorer, "baseline").value, items(explorer)) == ("b", ["up"])
    control(explorer, "metric").value = "contains"
    assert items(explorer) == []


def test_worse_follows_the_direction_of_the_metric(run):
    def cost(reply):
        return points(reply)

    cost.higher_is_better = False
    run.score(cost)
    explorer = toolkit.explore(run, show="worse")
    assert items(explorer) == ["up"]
    assert "+1 worse" in cards(explorer)


def test_paging_stays_within_the_selection(scored):
    explorer = toolkit.explore(scored, page_size=2)
    assert control(explorer, "previous").disabled
    control(explorer, "next").click()
    assert re.findall(r"ask (\w+)", cards(explorer)) == ["reworded", "same"]
    control(explorer, "page").value = 99
    assert "5–5 of 5" in control(explorer, "status").value
    assert control(explorer, "next").disabled
    assert len(explorer.selection) == 5
    control(explorer, "show").value = "flips"
    assert "1–2 of 2" in control(explorer, "status").value


def test_a_failure_is_never_a_score(scored):
    explorer = toolkit.explore(scored, show="failures")
    row = explorer.selection.iloc[0]
    assert row["candidate_status"] == "timeout"
    assert row[["candidate_score", "difference", "change", "candidate_reply"]].isna().all()
    assert "b candidate failed: timeout No answer in 9 s." in words(cards(explorer))
    assert not re.search("worse|<del>", cards(explorer))


def test_a_scorers_failure_shows_with_the_reply(store):
    run = imported(store, {"x": {"a": "1", "b": "no number"}})
    with pytest.warns(UserWarning, match="no points score"):
        run.score(points)
    assert "no score: scorer_error no number" in words(cards(toolkit.explore(run, show="failures")))


def test_repeats_are_grouped_and_counted(store):
    failure = {"status": "timeout", "error": "late"}
    run = imported(store, {"x": {"a": ["1 yes"] * 4, "b": ["1 yes", "0 no", failure, "0 no"]}})
    run.score(points)
    explorer = toolkit.explore(run)
    shown = words(cards(explorer))
    assert "4 samples, 1 distinct points 1 4 × samples 0, 1, 2, 3 1 yes" in shown
    assert "2 distinct 1 failed points 0.333 from 3 of 4 2 × samples 1, 3 · scored 0 0 no 1 × sample 0" in shown
    assert explorer.selection.loc[0, ["candidate_reply", "failures"]].tolist() == ["0 no", 1]


def test_calls_and_reasoning_are_compared_without_the_calls_ids(store):
    def reply(city, identifier, thought):
        function = {"name": "fly", "arguments": json.dumps({"to": city})}
        return {"reasoning": thought, "tool_calls": [{"id": identifier, "type": "function", "function": function}]}

    pairs = {
        "ids": {"a": reply("Faro", "1", "hm"), "b": reply("Faro", "2", "hm")},
        "cities": {"a": reply("Faro", "1", "go south"), "b": reply("Porto", "1", "go north")},
        "moved": {"a": {"reasoning": "so", "content": ""}, "b": "so"},
    }
    explorer = toolkit.explore(imported(store, pairs), show="changed")
    assert sorted(items(explorer)) == ["cities", "moved"]
    assert {"north", "Porto"} <= set(re.findall("<ins>(.*?)</ins>", cards(explorer)))
    control(explorer, "diff").value = False
    assert "<ins>" not in cards(explorer)


def token(text, **chances):
    listed = [{"token": f" {word}", "logprob": math.log(chance)} for word, chance in chances.items()]
    return {"token": f" {text}", "logprob": math.log(chances[text]), "top_logprobs": listed}


def test_the_first_differing_token_has_both_arms_probabilities(store):
    to = token("to", to=0.9)
    first = {"content": " to Faro", "logprobs": [to, token("Faro", Faro=0.6, Porto=0.3)]}
    second = {"content": " to Porto", "logprobs": [to, token("Porto", Porto=0.5, Braga=0.1)]}
    shown = words(cards(toolkit.explore(imported(store, {"x": {"a": first, "b": second}}))))
    assert 'no. 2, after " to" a b " Faro" 60.0% ≤ 10.0% " Porto" 30.0% 50.0%' in shown


def test_each_arm_shows_its_own_live_history_and_browsing_leaves_no_trace(chats, store):
    with ScriptedServer(lambda request: f"said by {request['model']}") as server:
        arms = [toolkit.Condition(name, server.endpoint(name), history="live") for name in "ab"]
        run = toolkit.replay(chats(1), arms, store=store, progress=False)
        sent = len(server.requests)
        explorer = toolkit.explore(run, where={"turn": 2})
        largest_differences(run)
        assert len(server.requests) == sent
    for arm in "ab":
        assert f"question c0 1 assistant said by {arm} user question c0 2" in words(cards(explorer))
    assert words(cards(explorer)).endswith("reference answer c0 2")


def test_browsing_is_no_look(scored):
    with closing(sqlite3.connect(scored.path, isolation_level=None)) as connection:
        connection.execute("DELETE FROM looks")
        control(toolkit.explore(scored), "reload").click()
        largest_differences(scored)
        assert connection.execute("SELECT * FROM looks").fetchall() == []


def test_a_judges_votes_reasons_and_cited_messages(store):
    run = imported(store, {item: {"a": "it is Faro", "b": "it is Porto"} for item in "xy"})

    def script(request):
        prompt = request["messages"][0]["content"]
        if "Which assistant" in prompt:
            winner = "A" if prompt.index("is Faro") < prompt.index("is Porto") else "B"
            return json.dumps({"reason": f"See [{winner}1].", "winner": winner})
        reason = f'It says [M2: "is Faro"]. {HOSTILE}'
        return json.dumps({"reason": reason, "correct": "is Faro" in prompt})

    with ScriptedServer(script) as server:
        rubrics = map(judges.load_rubric, ("correctness", "pairwise_preference"))
        single, pairwise = (judges.Judge(each, server.endpoint(), rollouts=3, progress=False) for each in rubrics)
        run.score(single)
        pairwise.prefer(run, "a", "b")
    markup = cards(toolkit.explore(run))
    assert "correct: true (3 of 3) Vote 1 true It says" in words(markup)
    assert "it <mark>is Faro</mark>" in markup
    assert "correct: false (3 of 3) false citation" in words(markup)
    assert "M2 does not say “is Faro” it is Porto" in words(markup)
    assert "with b as A · winner: a (3 of 3) Vote 1 a See [B1]. B1 it is Faro" in words(markup)
    assert "<script" not in markup


def test_identical_replies_keep_their_own_votes(store):
    run = imported(store, {"x": {"a": ["same", "same"]}})
    answers = iter(["yes", "no"])
    with ScriptedServer(lambda request: json.dumps({"reason": "", "label": next(answers)})) as server:
        run.score(judges.Judge(judges.Rubric("Good?"), server.endpoint(), rollouts=1, progress=False))
    labels = ["yes" if score else "no" for score in run.scores()["score"]]
    assert sorted(labels) == ["no", "yes"]
    assert re.findall(r"sample \d Judge \S+ · label: (\w+)", words(cards(toolkit.explore(run)))) == labels


def test_a_judge_with_no_verdict_gives_no_score(store):
    run = imported(store, {"x": {"a": "good", "b": "odd"}})
    verdict = json.dumps({"reason": "", "label": "yes"})
    with ScriptedServer(lambda r: "Hmm." if "\nodd\n" in r["messages"][0]["content"] else verdict) as server:
        run.score(judges.Judge(judges.Rubric("Good?"), server.endpoint(), rollouts=1, attempts=1, progress=False))
    explorer = toolkit.explore(run, show="failures")
    assert pd.isna(explorer.selection.loc[0, "difference"])
    assert re.search("no verdict: judge_unparsed .* Hmm.", words(cards(explorer)))


def test_programs_are_read_from_the_store_and_never_run(need, store, monkeypatch):
    need("bwrap")
    problem = {"task_id": "p", "prompt": "def one():\n", "entry_point": "one", "canonical_solution": "    return 1\n"}
    problems = toolkit.load_problems([problem | {"test": "def check(f):\n    assert f() == 1\n"}])
    with ScriptedServer(lambda request: f"```python\ndef one():\n    return {request['model']}\n```") as server:
        arms = [toolkit.Condition(name, server.endpoint(code)) for name, code in (("a", "1"), ("b", "1 / 0"))]
        run = toolkit.solve(problems, arms, store=store, progress=False)

    def browse():
        with monkeypatch.context() as patch:
            patch.setattr("subprocess.Popen", lambda *args, **options: pytest.fail("A program was started."))
            return words(cards(toolkit.explore(store)))

    assert browse().count("The store holds no result of this program") == 2
    run.score()
    assert re.search(r"passed Program .* exception .* assert f\(\) == 1 .* stderr, .*ZeroDivisionError", browse())


def test_episodes_show_their_traces_and_where_they_part(store):
    def script(request):
        if len(request["messages"]) == 2:
            return Response('ask_question("When?")', reasoning="Ask first.")
        if request["model"] == "broken":
            return Response("Overloaded.", status=400)
        name = request["model"]
        return Response(f'propose_plan({{"{name}": 1}})', logprobs=[token(name, a=0.7, b=0.2)])

    with ScriptedServer(script) as server:
        arms = [toolkit.Condition(name, server.endpoint(name), logprobs=2) for name in ("a", "b", "broken")]
        run = toolkit.play(clarification.scenarios(1), arms, store=store, progress=False)
    run.score()
    explorer = toolkit.explore(run, text="when?")
    shown = words(cards(explorer))
    assert '1 Reasoning Ask first. ask_question(question="When?") →' in shown
    assert 'no. 1 of step 2 a b " a" 70.0% 70.0% " b" 20.0% 20.0%' in shown
    assert re.findall("<ins>(.*?)</ins>", cards(explorer))[0] == "b"
    control(explorer, "candidate").value = "broken"
    assert re.search(r"broken candidate failed: .*Overloaded.* 1 Reasoning Ask first", words(cards(explorer)))
    assert pd.isna(explorer.selection.loc[0, "candidate_score"])


def test_one_arm_is_shown_worst_first(store):
    run = imported(store, {"high": {"a": "1"}, "low": {"a": "0"}})
    run.score(points)
    explorer = toolkit.explore(run)
    control(explorer, "reload").click()
    assert re.findall(r"ask (\w+)", cards(explorer)) == ["low", "high"]
    assert "one arm" in largest_differences(run)


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.open, self.tags, self.outside_code = [], set(), []
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.open.append(tag)
        self.tags.add(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.outside_code += [data] * ("code" not in self.open)


def test_hostile_text_stays_text_and_small(store):
    first, second = f"<b>$a$ 🎉 {HOSTILE}", "<img src=x>$$"
    replies = {
        HOSTILE: {first: HOSTILE + " word" * 200_000, second: HOSTILE + " other" * 200_000},
        "failed": {first: HOSTILE, second: {"status": "rejected", "error": HOSTILE}},
    }
    run = imported(store, replies, reference=HOSTILE)
    run.score(type("Scorer", (), {"metric": HOSTILE, "__call__": lambda self, reply: len(reply.content)})())
    explorer = toolkit.explore(run, where={"item": list(replies)})
    bundle = explorer._repr_mimebundle_()
    assert "application/vnd.jupyter.widget-view+json" in bundle
    assert len(bundle["text/plain"]) < 1000
    live = cards(explorer).removesuffix("</div>") + control(explorer, "status").value
    for markup in (bundle["text/html"], live, largest_differences(run)):
        page = Page(markup)
        assert not page.open
        assert not page.tags & {"script", "img"}
        assert all(text.count("$") < 2 for text in page.outside_code)
        assert HOSTILE in words(markup)
        assert len(markup) < 100_000


def test_the_report_gets_only_pairs_that_differ(scored):
    markup = largest_differences(scored, baseline="a", candidate="b", metric="points", count=10)
    assert re.findall(r"ask (\w+)", markup) == ["up", "down", "reworded"]
    assert "3 of 5 pairs differ" in markup
    assert re.findall(r"ask (\w+)", largest_differences(scored, count=1)) == ["up"]


def test_an_error_in_a_callback_shows_in_the_widget(scored):
    explorer = toolkit.explore(scored)
    scored.path.unlink()
    control(explorer, "reload").click()
    assert "There is no store at" in control(explorer, "error").value
    control(explorer, "show").value = "worse"
    assert (control(explorer, "error").value, items(explorer)) == ("", ["down"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": "c"}, r"\['a', 'b'\]"),
        ({"baseline": "a", "candidate": "a"}, "both"),
        ({"metric": "pionts"}, "points"),
        ({"where": {"famly": "food"}}, "family"),
        ({"where": {"family": "fod"}}, "travel"),
        ({"where": "food"}, "mapping"),
        ({"show": "flip"}, "flips"),
        ({"symptom": "loops"}, "leaked_markup"),
        ({"conversation": "upp"}, "'up'"),
        ({"text": 3}, "text="),
        ({"page_size": 0}, "page_size"),
    ],
)
def test_bad_arguments_are_named_with_the_choices(scored, options, message):
    with pytest.raises(toolkit.InputError, match=message):
        toolkit.explore(scored, **options)
