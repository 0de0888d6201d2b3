import json
import zipfile
from pathlib import Path

import pytest

from diptych import analyses, toolkit
from diptych.toolkit import FinalAnswer, Reference, Reply

CASES = [json.loads(line) for line in Path(__file__).with_name("final-answers.jsonl").read_text("utf-8").splitlines()]
MORE = [
    ("Half of 48 is 24.\n#### 1,024", "#### 1. Add\n3 + 4\n#### 2. Double\nSo there are 1024.", 1),
    ("7", "The answer is 3 + 4 = 7, in 2 steps.", 1),
    ("7", "The answer is 6.\nNo, wait. **Final answer:** 7", 1),
    ("7", "\\boxed{7}\nThe answer is less than 10.", 1),
    ("7", "From pages 3-7", 1),
    ("7", "<think>It is 7", 0),
    ("12", "It covers 12 m^2.", 1),
    ("1.5", "\\boxed{1\\frac{1}{2}}", 1),
    ("1500", "\\boxed{\\$1{,}500}", 1),
    ("2", "\\boxed{2\\sqrt{3}}", 0),
    ("-3 degrees", "So x = −3.", 1),
    ("3 million", "The answer is 3.", 0),
    ("3 million", "The answer is 3,000,000.", 1),
    ("25%", '{"answer": 25, "confidence": 0.9}', 1),
    ("007", "The answer is 7.", 0),
    ("007", "The answer is 007.", 1),
    ("A", "The answer is a mammal.", 0),
    ("A", "The answer is A or B.", 0),
    ("I", "Answer: I cannot tell.", 0),
    ("A", "A. is wrong\nB. is wrong\nC. may be", 0),
    ("b", "**B) Whale**\n\nIt breathes air.", 1),
    ("Paris", "The capital of France is Paris. It lies on the Seine.", 1),
    ("Paris", "The answer is Paris, Lyon or Nice.", 0),
    ("Paris", "It is not Paris.", 0),
    ("Paris", "The answer is Lyon, whose rival is Paris.", 0),
    ("yes", "Yes, since whales breathe air.", 1),
    ("no", "Yes. There is no doubt.", 0),
    ("The Hague", "Answer: the Hague (Netherlands)", 1),
    ("x + 1", "\\boxed{x+1}", 1),
    ("x - 1", "\\boxed{x 1}", 0),
    ("", "7", None),
    ("A long account that goes on for many words, names 3 things, and marks no answer at all.", "3", None),
]


@pytest.mark.parametrize(("reference", "reply", "score"), [tuple(each.values()) for each in CASES] + MORE)
def test_final_answers(reference, reply, score):
    assert FinalAnswer()(Reply(reply), Reference(reference)) == score


def test_a_cut_off_reply_has_only_an_answer_that_it_marked():
    scores = [FinalAnswer()(Reply(text, finish_reason="length"), Reference("7")) for text in ("3 + 7", "Answer: 7. As")]
    assert scores == [0, 1]


def test_a_verdict_says_how_often_each_arm_gave_no_answer(store):
    chats = [[{"role": "user", "content": f"{n}?"}, {"role": "assistant", "content": "7"}] for n in range(8)]
    toolkit.import_replies(["7"] * 7 + ["8"], chats, name="digits", store=store)
    run = toolkit.import_replies(["seven"] * 6 + ["7"] * 2, chats, name="words", store=store)
    run.score(FinalAnswer())
    verdict = str(analyses.compare(run.scores(), "digits", "words"))
    assert 'On "words": [check: answer_format] No answer was found in 6 of 8 replies.' in verdict
    assert 'On "digits": No answer was found in 0 of 8 replies.' in verdict
    assert run.score(FinalAnswer(found=True)).groupby("condition")["score"].sum().to_dict() == {"digits": 8, "words": 2}


def test_it_agrees_with_the_marks_of_gsm8k(data):
    rows = map(json.loads, (data / "gsm8k" / "example_model_solutions.jsonl").read_text("utf-8").splitlines())
    agreed = [
        FinalAnswer()(Reply(each["solution"]), Reference(row["ground_truth"])) == each["is_correct"]
        for row in rows
        for each in row.values()
        if isinstance(each, dict)
    ]
    assert len(agreed) == 5276
    assert sum(agreed) >= 0.998 * 5276


def test_it_comes_close_to_the_figure_of_mmlu_pro(data):
    with zipfile.ZipFile(next((data / "mmlu-pro").glob("*.zip"))) as archive:
        rows = json.loads(archive.read(archive.namelist()[0]))
    right = sum(FinalAnswer()(Reply(row["generated_text"]), Reference(row["answer"])) for row in rows)
    assert abs(right - 5317) <= 0.015 * len(rows)
