import gzip
import json
import random

import pytest

from diptych.toolkit import InputError
from diptych.toolkit.files import records, text
from diptych.toolkit.files.records import read_records

RECORDS = [{"id": "café", "text": "5 €\r\nnext"}, {"id": "b"}]
LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in RECORDS)
WAYS = {
    **{name: LINES.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32", "cp1252")},
    "crlf": LINES.replace("\n", "\r\n"),
    "cr": LINES.replace("\n", "\r"),
    "gzip": gzip.compress(LINES.encode("utf-16")),
    "array": json.dumps(RECORDS, indent=2),
    "indented": "\n".join(json.dumps(each, indent=2) for each in RECORDS),
    "comments": f"```json\n// first\n{LINES}# last\n```",
    "joined files": "".join("\ufeff" + line for line in LINES.splitlines(keepends=True)),
}


@pytest.mark.parametrize("way", WAYS)
def test_records_are_the_same_however_saved(saved, way):
    assert [record for _, record in read_records(saved(WAYS[way]))] == RECORDS


def test_numbers_are_lines_or_positions(saved):
    assert [number for number, _ in read_records(saved("\n{}\n\n{}\n"))] == [2, 4]
    assert [number for number, _ in read_records(saved("\n[{},\n\n{}]"))] == [1, 2]


def test_awkward_values(saved):
    line = '{"cut": "a\\ud83d", "pair": "\\ud83d\\ude00", "nul": "\\u0000", "gap": NaN, "break": "a\u2028b"}'
    assert list(read_records(saved(line))) == [
        (1, {"cut": "a\ufffd", "pair": "😀", "nul": "\0", "gap": None, "break": "a\u2028b"})
    ]


def test_a_guessed_encoding_is_announced(saved, caplog):
    assert list(read_records(saved('{"a": "déjà"}'.encode("cp1252")))) == [(1, {"a": "déjà"})]
    assert "read as cp1252" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_is_never_taken_for_another_encoding(encoding):
    rng = random.Random(0)
    for _ in range(300):
        written = "".join(rng.choices('ab {}":,\n−€é日本😀\x1b…“ÿ«§±', k=rng.choice([1, 2, 3, 8, 40, 400])))
        assert text.decode(written.encode(encoding), "input") == written


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "is empty"),
        ('{}\n{"a": 1\n{}\n', "line 2: not valid JSON"),
        ('{}\n{"a": "cut', "line 2: not valid JSON.*cut short"),
        ('[\n{},\n{"a": oops}\n]', "line 3: not valid JSON"),
        ("{}\n7\n", "line 2: expected an object"),
        ("[{}, 7]", "record 2: expected an object"),
        ('{"a": 1, "a": 2}', "line 1.*'a'.*twice"),
        ('{"a": "é é"}\n'.encode() + b'{"a": "\x81"}', "damaged.*Save it as UTF-8"),
        (gzip.compress(b"{}" * 99)[:-9], "incomplete gzip"),
        (b"PK\x03\x04rest", "Excel"),
        ('{"a":' * 150 + "1" + "}" * 150, "limit of 100 levels"),
        ("[" * 200_000, "limit of 100 levels"),
    ],
    ids=range(12),
)
def test_bad_files_are_refused_by_place(saved, content, message):
    with pytest.raises(InputError, match=f"input.*{message}"):
        list(read_records(saved(content)))


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(InputError, match="no file"):
        list(read_records(tmp_path / "absent"))
    with pytest.raises(InputError, match="is a folder"):
        list(read_records(tmp_path))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit_holds_after_unpacking(saved, monkeypatch, pack):
    monkeypatch.setattr(text, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="limit of 1,000 bytes"):
        list(read_records(saved(pack(b"{}\n" * 400))))


def test_the_limit_on_a_line_spares_an_array(saved, monkeypatch):
    monkeypatch.setattr(records, "MAX_LINE", 20)
    assert len(list(read_records(saved(json.dumps([{}] * 50))))) == 50
    with pytest.raises(InputError, match=r"line 2.*limit of 20 characters"):
        list(read_records(saved('{}\n{"a": "%s"}' % ("x" * 20))))
