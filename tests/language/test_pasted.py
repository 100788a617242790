"""Cells as they arrive from other editors, web pages and languages."""

import os

import pytest

import lmmagic
from tests.support.kernel_driver import Kernel

CLEAN = '''\
limit = 2
for size in range(1, 3):
    if size:
        """{size + limit} items:
        [ITEM: options]""" where len(ITEM) > 1 and \\
            ITEM != "no"
        suggest ITEM == "never", "Try again."
    "[COUNT: int]" where 0 < COUNT <= size
where len(ITEM) < 9
'''
OPTIONS = ["red", "no", "green"]


def outside_the_text(change):
    """The prompt's own spaces are text, so they stay."""
    kept = {"{size + limit} items:\n        [": "\0", '"Try again."': "\1"}

    def pasted(cell):
        for text, stand_in in kept.items():
            cell = cell.replace(text, stand_in)
        cell = change(cell)
        for text, stand_in in kept.items():
            cell = cell.replace(stand_in, text)
        return cell

    return pasted


PASTINGS = {
    "windows": lambda cell: cell.replace("\n", "\r\n"),
    "old mac": lambda cell: cell.replace("\n", "\r"),
    "bom": lambda cell: f"\ufeff{cell}",
    "tabs": outside_the_text(lambda cell: cell.replace("    ", "\t").replace(" ", "\t")),
    "trailing": outside_the_text(lambda cell: cell.replace("\n", " \t\xa0\n")),
    "non-breaking": outside_the_text(lambda cell: cell.replace(" ", "\xa0")),
    "wide": outside_the_text(lambda cell: cell.replace(" ", "\u3000")),
    "in a placeholder": lambda cell: cell.replace("size + limit", "size\xa0+\u202flimit"),
}
TRANSLATED = 'größe = 2\n"{größe}× 答え: [答え]" where 答え in ["雪", "Ελλάδα"]; suggest len(答え) > 9, "¡Más!"'


def outcome(result):
    verdicts = [(f.kind, f.condition, f.line) for f in result.attempts[-1].failures]
    return result.prompt, result.variables, verdicts


@pytest.fixture(scope="module")
def kernel():
    started = Kernel(env={**os.environ, "LMMAGIC_MODEL": "random"})
    started.run(f"options = {OPTIONS}")
    yield started
    started.close()


@pytest.mark.filterwarnings("ignore::lmmagic.SuggestionWarning")
@pytest.mark.parametrize("pasting", PASTINGS)
def test_a_pasted_program_runs_as_a_clean_one(pasting):
    clean, pasted = (
        lmmagic.run(source, model="random", options=OPTIONS)
        for source in (CLEAN, PASTINGS[pasting](CLEAN))
    )
    assert outcome(pasted) == outcome(clean) and outcome(clean)[2][0][0] == "suggest"


@pytest.mark.parametrize("pasting", PASTINGS)
def test_a_pasted_cell_runs_as_a_clean_one(kernel, pasting):
    def seen(cell):
        kernel.run("r = q = None")
        assert not kernel.run(cell).error
        return kernel.value("r.prompt, r.attempts[-1].failures, ITEM, q.output_variables")

    clean = f"%%assert q --out r --retries 1\n{CLEAN}"
    assert seen(PASTINGS[pasting](clean)) == seen(clean)


def test_spaces_in_a_prompt_are_text():
    assert lmmagic.run('"Quoi\xa0?\t「雪\u3000」 “x” "').prompt == "Quoi\xa0?\t「雪\u3000」 “x” "


def test_names_prompts_and_options_in_any_language(kernel):
    with pytest.warns(lmmagic.SuggestionWarning, match="¡Más!"):
        result = lmmagic.run(TRANSLATED, model="random")
    assert result.prompt in ("2× 答え: 雪", "2× 答え: Ελλάδα")
    output = kernel.run(f"%%lmql 質問 --out µ\n{TRANSLATED}")
    assert result.答え in output.shown() and "¡Más!" in output.printed
    assert kernel.value("答え, µ.prompt, 質問.output_variables") == repr(
        (result.答え, result.prompt, ["答え"])
    )


@pytest.mark.parametrize("lead", ["abc", "äöü", "雪🦉é"])
@pytest.mark.parametrize(
    ("line", "culprit"),
    [
        ('"LEAD [X]" where len(X) < 3 7', "7"),
        ('"LEAD [X]"\xa0where\xa0len(X)\xa0<\xa0nme', "nme"),
        ('"LEAD [X]" from "LEAD" where X == "LEAD" $ 1', "$"),
        ('"LEAD {x} LEAD [1]"', "[1]"),
        ('x = "LEAD"; yield x', "yield"),
    ],
)
def test_an_error_points_at_its_character(lead, line, culprit):
    line = line.replace("LEAD", lead)
    with pytest.raises(lmmagic.QuerySyntaxError) as raised:
        lmmagic.run(f"# {lead}\r\n{line}\r\n")
    assert (raised.value.lineno, raised.value.offset) == (2, line.index(culprit) + 1)


def test_the_caret_stands_under_its_character_after_wide_ones():
    with pytest.raises(lmmagic.LMMagicError) as raised:
        lmmagic.run('"雪雪 {nme}"')
    *_, line, caret = str(raised.value).splitlines()
    assert caret.index("^") == line.index("{") + 2


@pytest.mark.parametrize(
    ("cell", "quote"),
    [
        ("“Hello [X]”", "“"),
        ("“It's [X]”", "“"),
        ("„Hallo [X]“", "„"),
        ("«Salut [X]»", "«"),
        ('"Hello [X]”', "”"),
        ('"[X]" where X in [‘a’, ‘b’]', "‘"),
        ('"{options[‘a’]} [X]"', "‘"),
        ('"[X: [“a”, “b”]]"', "“"),
        ('"[X]"\nassert X, “Speak up.”', "“"),
    ],
)
def test_a_curly_quote_is_named(kernel, cell, quote):
    with pytest.raises(lmmagic.QuerySyntaxError, match=f"{quote} is a curly quote"):
        lmmagic.parse(cell)
    assert f"{quote} is a curly quote" in kernel.run(f"%%lmql\n{cell}").error


@pytest.mark.parametrize(
    ("options", "message"),
    [("--model “my model”", "“ is a curly quote"), ("–seed 1", "– is a dash")],
)
def test_typography_among_the_options_is_named(kernel, options, message):
    assert message in kernel.run(f'%%lmql {options}\n"[X]"').error
