"""What has a value gets one, and what has none ends in a short error."""

import json
import random

import jsonschema
import pytest

import lmmagic
from tests.constraints.writing import value
from tests.support.toys import Toy, holes

ID = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
NOTE = {"properties": {"note": {"type": "string"}}}


@pytest.mark.parametrize(
    ("schema", "wanted"),
    [
        ({**ID, "anyOf": [NOTE]}, {"note": "a", "id": 1}),
        ({"allOf": [ID, NOTE]}, {"id": 1, "note": "a"}),
        ({"$defs": {"id": ID}, "$ref": "#/$defs/id", **NOTE}, {"id": 1, "note": "a"}),
        (
            {"allOf": [ID, NOTE], "oneOf": [{"required": ["note"]}, {"required": ["x"]}]},
            {"id": 1, "x": [2]},
        ),
        ({**ID, "if": {"properties": {"id": {"const": 1}}}, "then": NOTE}, {"id": 1, "note": ""}),
        ({**ID, "additionalProperties": {"type": "boolean"}}, {"other": True, "id": 1}),
        (
            {"type": "object", "patternProperties": {"^x-": {"enum": [[1], {"a": 2}]}}},
            {"x-a": {"a": 2}},
        ),
        (
            {"type": "array", "prefixItems": [{"const": "a"}, {"type": "null"}], "items": False},
            ["a", None],
        ),
        ({"type": "string", "pattern": "tea|milk"}, "green tea, please"),
        ({"type": "string", "pattern": "^(?!admin)[a-z]{3,8}$"}, "ada"),
        ({"type": "string", "pattern": r'^"\d\\$'}, '"1\\'),
    ],
)
def test_a_valid_value_is_admitted(schema, wanted):
    assert value(schema, json.dumps(wanted)) == wanted


@pytest.mark.parametrize(
    ("pattern", "wanted"),
    [
        ("tea|milk", '"coffee"'),
        ("^tea$|^milk$", '"green tea"'),
        ("^(?!admin)[a-z]{3,8}$", '"admin"'),
    ],
)
def test_a_model_that_wants_another_string_still_matches_the_pattern(pattern, wanted):
    schema = {"type": "string", "pattern": pattern}
    jsonschema.validate(value(schema, wanted), schema)


def drawn(chance, definitions, depth):
    """A schema, and a value that shows it to be satisfiable."""
    if not depth:
        low = chance.randint(-50, 50)
        return chance.choice(
            [
                ({"type": "integer", "minimum": low, "maximum": low + 3}, low),
                (
                    {
                        "allOf": [
                            {"type": "number"},
                            {"exclusiveMinimum": low},
                            {"maximum": low + 1},
                        ]
                    },
                    low + 1,
                ),
                ({"type": "string", "pattern": "^[a-c]{2}-\\d$"}, "ab-1"),
                ({"type": "string", "pattern": "^(?!aa)[ab]{2}$"}, "ab"),
                ({"type": "string", "pattern": "x|yz", "maxLength": 5}, "ayz"),
                ({"type": "string", "format": "date"}, "2026-03-03"),
                ({"type": "string", "format": "ipv4"}, "10.0.0.1"),
                ({"oneOf": [{"enum": [1, 2]}, {"enum": [2, "c"]}]}, "c"),
                ({"type": ["boolean", "null"]}, None),
            ]
        )
    (one, first), (other, second) = (drawn(chance, definitions, depth - 1) for _ in range(2))
    a, b = (
        {"type": "object", "properties": {k: s}, "required": [k]}
        for k, s in (("a", one), ("b", other))
    )
    definitions[name := f"d{len(definitions)}"] = one
    return chance.choice(
        [
            ({"allOf": [a, b]}, {"a": first, "b": second}),
            ({**a, "anyOf": [b, {"type": "string"}]}, {"a": first, "b": second}),
            ({"oneOf": [a, b]}, {"b": second}),
            ({"anyOf": [one, other, False]}, second),
            ({"$ref": f"#/$defs/{name}"}, first),
            ({"type": "array", "items": one, "minItems": 1, "maxItems": 2}, [first]),
        ]
    )


@pytest.mark.parametrize("seed", range(25))
def test_a_satisfiable_schema_gives_a_valid_value(seed):
    definitions = {}
    schema, witness = drawn(random.Random(seed), definitions, 2)
    schema = {**schema, "$defs": definitions}
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
    validator.validate(witness)
    validator.validate(holes(f'"{seed}[X: T]"', "random", T=schema)["X"])
    assert value(schema, json.dumps(witness)) == witness


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [{"type": "string"}, {"type": "integer"}]},
        {"type": "integer", "minimum": 2, "maximum": 1},
        {"type": "array", "items": {"$ref": "#/$defs/missing"}},
        {"type": "object", "properties": {"a": False}, "required": ["a"]},
        {"type": ["x" * 5000]},
    ],
)
def test_an_impossible_schema_gets_a_short_error(schema):
    with pytest.raises(lmmagic.ConstraintError) as raised:
        value({**schema, "description": "long " * 5000}, "")
    assert len(str(raised.value)) < 500


@pytest.mark.parametrize(
    "where", ['X.strip() == "ß 12"', 'X.strip() == "ß 12" or X.strip() == "ß 12 "']
)
@pytest.mark.parametrize("favourites", [[b" "], [b"\xc2", b"\xa0"], [b"\xe3", b"\x80"]])
def test_white_space_does_not_put_a_value_off(where, favourites):
    toy = Toy(lambda text: {})
    plain = toy.logits

    def logits(tokens):
        row = plain(tokens)
        row[[toy.ids[piece] for piece in favourites]] = 10
        return row

    toy.logits = logits
    found = holes(f'"Say:[X]" where {where}', toy)["X"]
    assert found.strip() == "ß 12" and len(found) < 12


@pytest.mark.parametrize(
    ("word", "where"),
    [
        ("Straße", '"SS" in X.upper()'),
        ("ﬁx", 'X.upper() == "FIX"'),
        ("Straße", '"ss" not in X.lower()'),
    ],
)
def test_a_change_of_case_may_change_the_length(word, where):
    assert holes(f'"[X]" where X in [word] and {where}', "random", word=word)["X"] == word


@pytest.mark.parametrize(
    "lark", ["start: /xy*/ /yz?/", 'start: "a" start', 'start: /[ab]/ /xy*/ "y"']
)
def test_a_grammar_without_an_end(lark):
    with pytest.raises(lmmagic.ConstraintError):
        holes('"[X: T]"', "random", T=lmmagic.Grammar(lark))


def test_a_string_that_lacks_its_pattern_is_written_again_and_does_not_ramble():
    schema = {"type": "array", "items": {"type": "string", "pattern": "tea|milk"}}

    def prefer(text):
        said = text.partition("A:")[2]
        wishes = {'["coffee"]': 20.0, '["milk"]': 10.0}
        return {w[len(said) :][:1] or None: n for w, n in wishes.items() if w.startswith(said)}

    result = lmmagic.run('"A:[X: T]"', model=Toy(prefer), T=schema)
    assert result.X == ["milk"] and "'coffee' lacked its pattern" in result.holes[0].notes[0]
    assert value(schema, '["green tea"]') == ["green tea"]
