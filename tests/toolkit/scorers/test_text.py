import pytest

from diptych.toolkit.core import Reference, Reply
from diptych.toolkit.scorers.text import Contains, ExactMatch, TokenF1

each_scorer = pytest.mark.parametrize("scorer", [ExactMatch(), Contains(), TokenF1()], ids=lambda each: each.metric)


def score(scorer, reply, reference):
    return scorer(Reply(content=reply), Reference(content=reference))


@pytest.mark.parametrize(
    ("reference", "reply"),
    [
        ("7", "It is 7."),
        ("7", "Well...7"),
        ("7", "- 7 cats"),
        ("7", "$7, I think"),
        ("7", "有7个"),
        ("7", "\uff17"),
        ("-7", "x = −7"),
        ("7.5", "(7.5)"),
        ("Paris.", "**PARIS** is the capital"),
        ("Paris", "_Paris_"),
        ("Tom", "It is Tom’s."),
        ("New York", "new\n york"),
        ("Straße", "STRASSE"),
        ("café", "cafe\u0301"),
        ("C++", "Use C++."),
        ("北京", "首都是北京市。"),
        ("東京", "首都は東京です"),
        ("กรุงเทพ", "เมืองหลวงคือกรุงเทพมหานคร"),
        ("서울", "수도는 서울입니다"),
        ("Python", "我用Python写"),
        ("?", "It ends in ?"),
        ("👍", "ok👍"),
    ],
)
def test_contains_finds(reference, reply):
    assert score(Contains(), reply, reference) == 1


@pytest.mark.parametrize(
    ("reference", "reply"),
    [
        *(("7", reply) for reply in ["17", "7.5", "-7", "−7", "0.7", ".7", "7,000", "7:30", "1/7", "B7", "是-7", ""]),
        ("-7", "7"),
        ("cat", "category"),
        ("D", "I'd say B"),
        ("C", "C++ or C#"),
        ("C++", "C"),
        ("x > 1", "x < 1"),
        ("New York", "York is new"),
        ("कम", "कमी"),
        ("北京", "北方的南京"),
        ("?", "No."),
    ],
)
def test_contains_wants_whole_words(reference, reply):
    assert score(Contains(), reply, reference) == 0


def test_exact_match_forgives_only_outer_space_and_the_encoding_of_accents():
    replies = [" Café\n", "Cafe\u0301", "café", "Café."]
    assert [score(ExactMatch(), reply, "Café") for reply in replies] == [1, 1, 0, 0]


def test_token_f1():
    precision, recall = 2 / 4, 2 / 3
    expected = 2 * precision * recall / (precision + recall)
    assert score(TokenF1(), "The the cat ran!", "the cat sat") == pytest.approx(expected)
    assert score(TokenF1(), "北京市", "北京") == pytest.approx(0.8)
    assert score(TokenF1(), "", "cat") == 0


@each_scorer
@pytest.mark.parametrize("reply", ["", "words"])
def test_empty_reference_is_unscorable(scorer, reply):
    assert score(scorer, reply, " \n") is None


@each_scorer
@pytest.mark.parametrize("junk", ["1.", "-", "a'", "\u0301\u0316", "\ud800", " "], ids=ascii)
def test_huge_replies_are_scored(scorer, junk):
    assert score(scorer, junk * 50_000, "cat") == 0
