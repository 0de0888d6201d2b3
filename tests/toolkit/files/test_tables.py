import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diptych.toolkit import InputError
from diptych.toolkit.files.tables import read_table

ROWS = [{"item": "007", "content": "NA"}, {"item": "8", "content": ' a, "b";\r\n\nc\t|'}]
FRAME = pd.DataFrame(ROWS)
CSV = FRAME.to_csv(index=False)
WAYS = {
    **{f"delimiter {each!r}": FRAME.to_csv(index=False, sep=each) for each in ",;\t|"},
    **{orient: FRAME.to_json(orient=orient) for orient in ("records", "columns", "index", "split")},
    "sep line": "sep=:\r\n" + FRAME.to_csv(index=False, sep=":"),
    "title": "Replies of the second run\n\n" + CSV,
    "padded title": "Replies,\n,\n" + CSV + ",\n\n",
    "comment": "# exported, by a script\n" + CSV,
    "utf-16": CSV.encode("utf-16"),
    "lines": FRAME.to_json(orient="records", lines=True),
    "fenced": f"```csv\n{CSV}```",
    "commented lines": "# first\n" + FRAME.to_json(orient="records", lines=True),
    "parquet": FRAME.to_parquet(),
}


@pytest.mark.parametrize("way", WAYS)
def test_tables_are_the_same_however_saved(saved, way):
    assert read_table(saved(WAYS[way])).to_dict("records") == ROWS


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text('ab1 ,;|\t\r\n"#é'), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_any_reply_survives_csv(tmp_path_factory, replies, delimiter):
    path = tmp_path_factory.getbasetemp() / "replies.csv"
    frame = pd.DataFrame({"content": replies, "item": "x"})
    frame.to_csv(path, index=False, sep=delimiter, lineterminator="\r\n")
    assert read_table(path)["content"].tolist() == replies


def test_mostly_empty_columns_and_long_cells(saved):
    table = read_table(saved("item,content,error\n1,,\n2,,\n3," + "x" * 2_000_000 + ",\n"))
    assert table["content"].str.len().tolist() == [0, 0, 2_000_000]


def test_the_index_gives_the_line_a_row_starts_on(saved):
    table = read_table(saved('Title\na,b\n1,"x\ny"\n\n2,z\n'))
    assert (table.index.name, table.index.tolist()) == ("line", [3, 6])


def test_integers_with_gaps_stay_exact(saved):
    assert read_table(saved('{"id": 9007199254740993}\n{"other": 1}'))["id"].tolist() == [9007199254740993, None]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,0,5\n4,5\n", "line 3: the row has 3 cells"),
        ("a,b\n3,0,5\n4,0,5\n5,0,5\n", "line 2: the row has 3 cells"),
        ('a,b\n1,2\n3,"open\n4,5\n', "line 3.*Close each quoted cell"),
        ("a,a\n1,2\n", "line 1.*twice"),
        (FRAME.to_parquet()[:-20], "incomplete Parquet"),
        (b"\x7fELF\x02\x01\0\0\0", "not a text file"),
    ],
    ids=range(6),
)
def test_bad_tables_are_refused(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(content))
