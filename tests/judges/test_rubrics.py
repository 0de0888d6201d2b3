import json

import pytest
import yaml

from diptych import judges
from diptych.toolkit import InputError

SHIPPED = ["same_action", "correctness", "instruction_following", "degenerate_output", "pairwise_preference"]
SWELLING = {"0": {}} | {str(n + 1): {"allOf": [{"$ref": f"#/$defs/{n}"}] * 9} for n in range(12)}
ALIASES = "\n- &a0 [x]\n" + "".join(f"- &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


def schema(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def test_the_version_follows_the_content_and_not_the_name():
    first = judges.Rubric("Good?", name="one")
    assert first.version == judges.Rubric("Good?", name="two").version
    others = [
        judges.Rubric("Good!"),
        judges.Rubric("Good?", schema(ok={"type": "boolean"})),
        judges.Rubric("Good?", template="{rubric}{transcript}"),
        judges.Rubric("Good?", scores={"label": {"yes": 0, "no": 1}}),
    ]
    assert len({rubric.version for rubric in [first, *others]}) == 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"schema": {"type": "string"}}, "schema of an object"),
        ({"schema": schema(a={"type": "bool"})}, r"properties\.a\.type"),
        ({"schema": schema(a={"type": "string", "pattern": "("})}, "pattern"),
        ({"schema": schema(a={}) | {"required": ["b"]}}, "requires 'b'"),
        ({"schema": schema(a={"enum": []})}, "choices of 'a'"),
        ({"schema": schema(a={"type": "string", "enum": [True]})}, "choices of 'a'"),
        ({"schema": schema(a={"type": "number", "minimum": 5, "maximum": 1})}, "Swap"),
        ({"schema": schema(a={"$ref": "other.json"})}, "leads nowhere"),
        ({"schema": schema(a={"$ref": "#/properties/a"})}, "refers to itself"),
        ({"schema": schema(a={}) | {"allOf": [{"$ref": "#"}]}}, "refers to itself"),
        ({"schema": schema(a={}) | {"$ref": ""}}, "leads nowhere"),
        ({"schema": schema(a={"$id": "own", "$ref": "#/$defs/b"}) | {"$defs": {"b": {}}}}, "'.id'"),
        ({"schema": schema(a={"$ref": "#/b"}) | {"b": {"type": 3}}}, "is wrong"),
        ({"schema": schema(a={"$ref": "#/$defs/12"}) | {"$defs": SWELLING}}, "written out"),
        ({"schema": schema(a={"enum": {1, 2}})}, "not JSON"),
        ({"template": "{rubric} {transcript} {agent}"}, "has {agent}"),
        ({"template": "{rubric}"}, "lacks {transcript}"),
        ({"scores": {"reason": "mean"}}, "no choice or number"),
        ({"scores": {"label": {"yes": 1}}}, "Give each"),
        ({"scores": {"label": {"yes": "1", "no": 0}}}, "Give each"),
        ({"scores": {"label": {"yes": None, "no": None}}}, "Give each"),
        ({"reference": "always"}, "reference="),
    ],
)
def test_a_bad_rubric_fails_when_it_is_made(settings, message):
    with pytest.raises(InputError, match=message):
        judges.Rubric("Good?", **settings)


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_rubric_survives_a_file(name, tmp_path):
    rubric = judges.load_rubric(name)
    (tmp_path / "copy.yaml").write_text(yaml.safe_dump(rubric.to_dict(), sort_keys=False), encoding="utf-16")
    (tmp_path / "copy.json").write_text(json.dumps(rubric.to_dict(), indent="\t"))
    assert judges.load_rubric(tmp_path / "copy.yaml") == judges.load_rubric(tmp_path / "copy.json") == rubric
    assert rubric.name == name


def test_yes_and_no_in_yaml_are_words(tmp_path):
    path = tmp_path / "polite.yaml"
    path.write_text("text: Polite?\nschema: {properties: {label: {enum: [yes, no]}}}\nscores: {label: {yes: 1, no: 0}}")
    assert judges.load_rubric(path).parse('{"label": "no"}').output == {"label": "no"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("text: a\nshema: {}", "line 2: .*Did you mean 'schema'"),
        ("text: a\ntext: b", "line 2: 'text' is given twice"),
        ("text: [a\n", "line 2"),
        ("text: !!python/name:os.getcwd", "line 1"),
        ("", "holds no rubric"),
        ("name: x", "text must be"),
        ("text: !!bool x", "cannot be read"),
        ("text: !!timestamp x", "line 1: .*timestamp"),
        ("text: &a [*a]", "limit"),
        pytest.param(f"text: a\nreference:{ALIASES}", "limit", id="aliases"),
        pytest.param("text: " + "[" * 200_000, "limit", id="nesting"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"bad\.yaml.*{message}"):
        judges.load_rubric(tmp_path / "bad.yaml")


def test_an_unknown_name_lists_the_shipped_rubrics():
    with pytest.raises(InputError, match="correctness"):
        judges.load_rubric("corectness")


def test_fields_become_scores(server, judge, replayed):
    fields = schema(
        ok={"type": "boolean"},
        stars={"type": "integer", "minimum": 1, "maximum": 5},
        tone={"$ref": "#/$defs/tone"},
        why={"type": "string"},
    ) | {"$defs": {"tone": {"enum": ["warm", "cold"]}}}
    server.script = lambda request: '{"ok": false, "stars": 1, "tone": "cold", "why": "."}'
    run = replayed()
    usual = run.score(judge(judges.Rubric("?", fields, name="r"))).set_index("metric")
    assert usual["score"].to_dict() == {"r.ok": 0, "r.stars": 1, "r.tone=warm": 0, "r.tone=cold": 1}
    assert usual["unit"].dropna().to_dict() == {"r.stars": "points"}
    points = {"ok": {True: 0, False: 0.25}, "tone": {"warm": 1, "cold": None}}
    asked = run.score(judge(judges.Rubric("?", fields, scores=points, higher_is_better=False)))
    assert asked["status"].tolist() == ["ok", "unscorable"]
    assert asked["score"][0] == 0.25
    assert not asked["higher_is_better"].any()


def test_a_file_says_what_it_seems_to(tmp_path):
    rubric = judges.Rubric("😀?", schema(a={"type": "number", "minimum": 1e-7}), name="r")
    (tmp_path / "r.json").write_text(json.dumps(rubric.to_dict()))
    loaded = judges.load_rubric(tmp_path / "r.json")
    assert (loaded.text, loaded.schema) == (rubric.text, rubric.schema)
    (tmp_path / "r.yaml").write_text("text: a\nschema: {properties: {a: &a {enum: [010, 1:30, 2]}, b: {<<: *a}}}")
    assert judges.load_rubric(tmp_path / "r.yaml").schema["properties"]["b"] == {"enum": ["010", "1:30", 2]}
