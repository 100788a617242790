"""Whatever the text, the parser gives a Program or a QuerySyntaxError with a position."""

from hypothesis import given, settings
from hypothesis import strategies as st

import lmmagic

PROGRAMS = [
    'sample(temperature=0.7)\n"Pet:[PET]\\n" where STOPS_BEFORE(PET, "\\n")\n'
    '"Tame?[T]" distribution T in [" yes", " no"]\n',
    'import math\nbeam(n=2)\n    "Town:[A] River:[B]"\nfrom "local:gpt2"\n'
    'where len(TOKENS(A)) < 5\ndistribution B in [" Nile", " Po"]\n',
    '"{:user}é {x!r:>{w}} [@f @g(1) X: list[int]]"\nassert len(X) < 3, "Few."\nsuggest X, "Some."\n',
    'for i in range(3):\n    try:\n        with a as b, c:\n            """{await f()}\n[X: q(2)]"""\n'
    "    except E as e:\n        raise\n    finally:\n        continue\n"
    'match x:\n    case [1, *r]:\n        f"{r}"\nreturn [y async for y in z]\n',
]
PIECES = [
    *"\"'[]{}():;,@\\#=!. \t\n\r\f\0é“\ud800",
    *[
        '"""',
        "[[",
        "{{",
        "[X]",
        "{x}",
        "{:user}",
        '"[X]"',
        "    ",
        "\\\n",
        "f",
        "rb",
        "1",
        "X",
        "*",
    ],
    *["where ", " where ", "from ", "distribution ", " in ", "argmax", "beam(", "lmql", "suggest "],
    *["assert ", "if ", "else", "for ", "def f():", "return ", "yield ", "await ", "lambda ", ":="],
    *[
        "nonlocal x",
        "global x",
        "import ",
        "except*",
        "Assert(",
        " and ",
        " not ",
        "async ",
        "class ",
    ],
]


def assert_parses_or_points(source):
    try:
        assert isinstance(lmmagic.parse(source), lmmagic.Program)
    except lmmagic.QuerySyntaxError as error:
        assert 1 <= error.lineno <= source.count("\n") + source.count("\r") + 1
        assert error.offset >= 1 and str(error)


@st.composite
def mutated(draw):
    source = draw(st.sampled_from(PROGRAMS))
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(source)))
        end = start + draw(st.sampled_from([0, 0, 1, 2, 7, 30]))
        source = source[:start] + draw(st.sampled_from(["", *PIECES])) + source[end:]
    return source


def test_the_seeds_are_programs():
    assert all(lmmagic.parse(source).holes for source in PROGRAMS)


@settings(max_examples=2000, derandomize=True, deadline=None)
@given(mutated())
def test_mutated_programs(source):
    assert_parses_or_points(source)


@settings(max_examples=2000, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=14).map("".join))
def test_generated_text(source):
    assert_parses_or_points(source)
