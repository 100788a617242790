"""Both program forms, prompt strings, and the errors that need no model."""

import ast
import subprocess
import sys
import threading

import pytest

import lmmagic
from lmmagic import QuerySyntaxError, UnknownNameError
from tests.support.toys import holes, scripted


def prompt(source, **inputs):
    return lmmagic.run(source, model=scripted(""), **inputs).prompt


@pytest.mark.parametrize(
    "source",
    [
        '"Pet:[P]" where STOPS_BEFORE(P, ";")',
        '"Pet:[P]" \\\n    where STOPS_BEFORE(P, ";")',
        '"Pet:[P]" where \\ \n    STOPS_BEFORE(P, ";")',
        'argmax "Pet:[P]" where stops_before(P, ";")',
        'argmax "Pet:[P]" from toy where STOPS_BEFORE(P, ";")',
        'ARGMAX\n    "Pet:[P]"\nFROM\n    toy\nWHERE\n    STOPS_BEFORE(P, ";")',
        'argmax()\n"Pet:[P]"\nwhere len(P) < 50 and\n  STOPS_BEFORE(P, ";")  # why\n',
        'argmax "Pet:"\n    "[P]" where\n   STOPS_BEFORE(P, ";")',
        'import math\ndef stop():\n    "Doc [not a hole"\n    return ";"\nargmax\n'
        '    "Pet:[P]"\nwhere STOPS_BEFORE(P, stop())',
        'lmql\n    "Pet:[P]" where STOPS_BEFORE(P, ";")\n',
        '"Pet:[P]"\nwhere STOPS_BEFORE(P, ";")',
        '("Pet"\n ":[ P ]") where STOPS_BEFORE(P, ";")',
        'if True: "Pet:"; "[P]" where STOPS_BEFORE(P, ";")',
        '\ufeffif True:  \r\n\t"Pet:[P]" where STOPS_BEFORE(P, ";")\t\r\n',
        'f"Pet:[P]" where P == "no" or STOPS_BEFORE(P, ";")',
        'größe = ";"\n"Pet:[P]"\xa0where STOPS_BEFORE(P, größe)',
    ],
)
def test_every_way_to_write_a_program(source):
    toy = scripted("Pet: Rex; and more")
    options = {"toy": toy} if "toy" in source else {"model": toy}
    assert lmmagic.run(source, **options).variables == {"P": " Rex"}


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (r'"[[a]] {{b}} c] d}"', "[a] {b} c] d}"),
        (
            r'"{x:.2f} {s!r} {xs[0]} {d[\"k\"]} {[]} {x=} {s:>{xs[1]}}"',
            "1.50 'é' 1 v [] x=1.5    é",
        ),
        (r'''"{'\n'.join(map(str, xs))} {x != 1} {(lambda: 3)()} {d['k']}"''', "1\n4 True 3 v"),
        (r'"a\\nb\tc\x41"', "a\\nb\tcA"),
        (r'r"a\nb"', "a\\nb"),
        ('f"{x} " F"{s}"', "1.5 é"),
        ('"lmql is a word"', "lmql is a word"),
        ('"""a\n\n  b\n"""', "a\n\n  b\n"),
        ('argmax\n    """a\n\n      b\n    c\\\n     d"""', "a\n\n  b\nc d"),
        ('for i in range(2):\n    "{xs[i]},{i};"', "1,0;4,1;"),
        ('"s" and x\n"s" or x\n"only this"', "only this"),
        ('sample = 3\nwhere = 4\nfrom math import pi\n"{sample}{where}{pi:.1f}"', "343.1"),
        ('from random import sample\nsample(xs, 1)\n"ok"', "ok"),
        ('def f():\n    "plain [Python"\n    return 2\n"{f()}"', "2"),
        ('suggest = 1\n"{suggest}"', "1"),
    ],
)
def test_prompt_text(source, text):
    given = {"x": 1.5, "s": "é", "xs": [1, 4], "d": {"k": "v"}}
    used = {name: given[name] for name in lmmagic.parse(source).inputs if name in given}
    assert prompt(source, **used) == text


def test_a_hole_between_escaped_quotes():
    result = lmmagic.run(r'"Title: \"[T]\"" where T == "Emma"', model=scripted(""))
    assert (result.prompt, result.variables) == ('Title: "Emma"', {"T": "Emma"})


def test_a_hole_in_escaped_brackets():
    assert prompt('"[[[X]]]" where X == "a"') == "[a]"


def test_inserted_text_is_never_parsed():
    result = lmmagic.run('"Read {doc} [A]" where A == "ok"', model=scripted(""), doc="{k} [Z]")
    assert (result.prompt, result.variables) == ("Read {k} [Z] ok", {"A": "ok"})


def test_a_placeholder_reads_the_hole_to_its_left():
    assert prompt('A = "old"\n"{A} [A] {A}" where A == "new"\n" {A}"') == "old new new new"
    assert prompt('"[A]" where A == "a"\n" [A] {A}" where A == "b"') == "a b b"


def test_an_annotation_may_hold_brackets():
    assert holes(r'''"[X: r'[a\]]{2}']"''', scripted("]a")) == {"X": "]a"}


@pytest.mark.parametrize(
    ("source", "line", "message"),
    [
        ('"a"\n"b [X"', 2, "A hole is [NAME]"),
        ('"a"\n"""b\nc\nsee [1]"""', 4, "write [["),
        ('"{x"', 1, "never closed"),
        ('"{}"', 1, "not an expression"),
        ("""'{"name": "[N]"}'""", 1, "looks like JSON"),
        ('"a"\n"b', 2, "never closed"),
        ('x = (1,\n"a"', 1, "never closed"),
        ("“Hello [X]”", 1, "curly quote"),
        ('"a"\nif x\n    "b"', 2, "expected ':'"),
        ('"[X]" wehre len(X) < 3', 1, "Did you mean where?"),
        ('"[ANSWER]" where STOPS_AT(ANSWR, ".")', 1, "Did you mean ANSWER?"),
        ('"[ANSWER]"\nwhere\n  len(ANSWR) < 3', 3, "Did you mean ANSWER?"),
        ('"[A]" where len(B) < 3\n"[B]"', 1, "comes later"),
        ('"[A]"\n  where A == "a"\n"[B]"', 3, "must come last"),
        ('"[A]" where len(A) < 3, A != ""', 1, "Join conditions"),
        ('"[A]"\nwhere', 2, "Nothing follows"),
        ('"[MOOD]" distribution MOD in ["a"]', 1, "Did you mean MOOD?"),
        ('"[M]" where len(M) < 3 distribution M in ["a"]', 1, "no where can name it"),
        ('"[X]" where STOPS_AT(".", X)', 1, "is a hole's name"),
        ('"[X]" where TOKENS(X) < 5', 1, "len(TOKENS(X))"),
        ('def f():\n    "[X]" where len(X) < 3', 2, "belong in the body"),
        ('if x:\n    "a" + "b[X]"', 2, "Only a plain string"),
        ('"a {}".format(x)', 1, "Only a plain string"),
        ('"Hello"\nsample(n=2)\n"[X]"', 1, "decoder must come before"),
        ('"[sample X]"', 1, "A hole is"),
        ('sample(0.7)\n"[X]"', 1, "keywords"),
        ('"[X]"\nassert (len(X) < 3, "Short.")', 2, "always true"),
        ('"a"\nbreak', 2, "outside loop"),
        ("x = " + "(" * 500 + ")" * 500, 1, "nested"),
        ('"' + "a" * 1_000_000 + '"', 1, "1,000,000 characters"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_syntax_errors_point_at_their_line(source, line, message):
    with pytest.raises(QuerySyntaxError) as raised:
        lmmagic.parse(source)
    assert message in str(raised.value)
    assert raised.value.lineno == line
    assert len(str(raised.value)) < 500


@pytest.mark.parametrize(
    ("source", "inputs"),
    [
        ('n = n + 1\nk += 1\n"{n}"', "kn"),
        ('"{k} {[k for k in s]}"\ndef f(n):\n    return n + b + c\nc = 1', "bks"),
        ('a = 1; b = a\nf = lambda k: k\n"{k}{b}[X]{X}"', "k"),
        (
            'LIMIT = 3\nclass A:\n    x = 1\n    "Doc"\nsample\n"[ANSWER]" where LIMIT == 3 and answers[0]',
            ["answers"],
        ),
    ],
)
def test_inputs_are_the_names_read_before_they_are_bound(source, inputs):
    assert sorted(lmmagic.parse(source).inputs) == list(inputs)


def test_an_input_may_be_rebound_or_named_like_a_builtin():
    assert (
        prompt(
            'n += 1\nfor i in 0, 1:\n    "{n}{last if i else input}"\n    last = i', n=1, input="a"
        )
        == "2a20"
    )
    for name in "input", "context":
        with pytest.raises(UnknownNameError, match=name):
            prompt(f'"{{{name}}}"')


def test_mistakes_are_found_before_any_model_loads():
    missing = "no/such-model"
    with pytest.raises(
        UnknownNameError, match=r"nme is not defined. Did you mean name\?"
    ) as raised:
        lmmagic.run('name = 1\n"[A]"\n"{nme}"', model=missing)
    assert raised.value.lineno == 3
    with pytest.raises(UnknownNameError, match="Did you mean STOPS_AT"):
        lmmagic.run('"[A]" where STOP_AT(A, ".")', model=missing)
    with pytest.raises(lmmagic.OptionError, match="Did you mean temperature") as raised:
        lmmagic.run('sample(temprature=1)\n"[A]"', model=missing)
    assert raised.value.location.line == 1
    with pytest.raises(lmmagic.OptionError, match="Did you mean temperature"):
        lmmagic.run('"[A]"', model=missing, temprature=1)
    with pytest.raises(lmmagic.OptionError, match="n is a whole number from 1 to 1024"):
        lmmagic.run('sample(n=0)\n"[A]"', model=missing)
    with pytest.raises(lmmagic.ConstraintError, match="not a regular expression"):
        lmmagic.run('"[A]" where REGEX(A, "(")', model=missing)


def test_parsing_runs_nothing_and_needs_no_torch():
    program = """
import sys, lmmagic
program = lmmagic.parse('print("ran")\\nargmax "{x}[A]" from print("ran")')
print(program, {"torch", "transformers", "numpy", "dspy"} & set(sys.modules))
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert output.stdout == "Program(holes=['A'], inputs=['print', 'x']) set()\n"


def test_compiling_does_not_follow_links_that_other_tools_add_to_shared_nodes(monkeypatch):
    shared = ast.parse("name", mode="eval").body.ctx
    monkeypatch.setattr(shared, "parent", threading.Lock(), raising=False)  # cannot be copied
    assert lmmagic.run("x = 2\nreturn x + 1") == 3
