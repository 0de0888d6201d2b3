"""A gate must not pass a bad build."""

import pytest

from diptych import toolkit
from diptych.toolkit.cli import main

ARMS = ["--baseline", "a", "--candidate", "b", "--margin", "0.2", "--require", "non-inferior"]
STUDY = """
conversations: {path: demo, first_turns: 1}
conditions:
  a: {endpoint: {url: URL, model: old}}
  "build ${BUILD}": {endpoint: {url: URL, model: "new-${BUILD}"}}
scorers: [Contains]
store: nightly.db
"""


@pytest.fixture
def scores(tmp_path):
    def write(**metrics):
        rows = [
            f"{arm},{item},{metric},{score}"
            for metric, pair in metrics.items()
            for arm, score in zip("ab", pair, strict=True)
            for item in range(40)
        ]
        (path := tmp_path / "scores.csv").write_text("\n".join(["condition,item,metric,score", *rows]))
        return str(path)

    return write


def test_every_metric_is_tested(scores, capsys):
    path = scores(broken=(1, 0), sound=(1, 1))
    assert main(["compare", path, *ARMS, "--metric", "sound"]) == 0
    assert main(["compare", path, *ARMS, "--metric", "broken", "--metric", "sound"]) == 1
    assert "b on broken is not shown to be non-inferior" in capsys.readouterr().err


def test_two_arms_that_both_score_0_do_not_pass(scores, capsys):
    assert main(["compare", scores(right=(0, 0)), *ARMS]) == 1
    name = capsys.readouterr().err.partition("--waive ")[2].split()[0]
    assert main(["compare", scores(right=(0, 0)), *ARMS, "--waive", "another"]) == 1
    assert main(["compare", scores(right=(0, 0)), *ARMS, "--waive", name]) == 0


def test_a_nightly_job_does_not_pass_on_yesterday_s_replies(server, tmp_path, monkeypatch, capsys):
    answers = {each.messages[each.turns[0].end - 1]["content"]: each for each in toolkit.demo_conversations()}

    def script(request):
        chat = answers[request["messages"][-1]["content"]]
        return f"{chat.reference(chat.turns[0]).content}, says {request['model']}"

    server.script = script
    (study := tmp_path / "study.yaml").write_text(STUDY.replace("URL", f'"{server.url}"'))
    monkeypatch.setenv("BUILD", "7")
    gate = ["diff", str(tmp_path / "nightly.db"), "--margin", "0.2", "--require", "non-inferior"]
    assert (main(["run", str(study)]), main(gate)) == (0, 0)
    assert {each["model"] for each in server.requests} == {"old", "new-7"}
    capsys.readouterr()
    assert (main(["run", str(study)]), main(gate)) == (0, 1)
    assert "Nothing new" in capsys.readouterr().out
    sent = len(server.requests)
    assert (main(["run", str(study), "--fresh"]), main(gate)) == (0, 0)
    assert len(server.requests) == 2 * sent
    assert [toolkit.open_run(each).conditions for each in tmp_path.glob("nightly*.db")] == [["a", "build 7"]] * 2


def test_two_files_of_scores_are_an_arm_each(tmp_path, capsys):
    for name, wrong in (("old", 0), ("new", 20)):
        rows = [f"q{item},{int(item >= wrong)}" for item in range(40)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["id,score", *(rows[::-1] if wrong else rows)]))
    files = [str(tmp_path / f"{name}.csv") for name in ("old", "new")]
    assert main(["compare", *files]) == 2
    assert "--item-column" in capsys.readouterr().err
    assert main(["compare", *files, "--item-column", "id", *ARMS[4:]]) == 1
    assert '"new" is lower (worse) than "old"' in capsys.readouterr().out
    assert main(["compare", *files[::-1], "--item-column", "id", *ARMS]) == 0
    assert main(["compare", files[0]]) == 2


@pytest.mark.parametrize("command", [["compare", "--metric", "exact_match,flexible-extract"], ["diff"]])
def test_two_lm_eval_folders_fail_the_gate_one_way_and_pass_it_the_other(command, data):
    better, worse = (str(data / "lm-eval" / name) for name in ("175b_verification", "6b_finetuning"))
    gate = ["--margin", "0.05", "--require", "non-inferior"]
    assert (main([*command, better, worse, *gate]), main([*command, worse, better, *gate])) == (1, 0)
