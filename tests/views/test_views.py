"""What a trace records for the views, and what a reader with no script sees of it."""

import base64
import json
import re
import warnings
import zlib
from dataclasses import replace
from html.parser import HTMLParser

import pytest

import lmmagic
from lmmagic import reports
from lmmagic.decoding.labels import label
from lmmagic.trace import Alternative, Attempt, Excerpt, Hole, Result, Step, Text
from lmmagic.views import html, masks, remarks, text
from lmmagic.views.characters import spelt, step_label
from lmmagic.views.comparison import side_by_side
from lmmagic.views.diffs import word_diff
from lmmagic.views.page import Page
from lmmagic.views.reports import render_compilation
from tests.support import SAVED
from tests.support.toys import Toy, noisy, scripted


class Reader(HTMLParser):
    """The text nodes and the tags of a page whose scripts and style sheets are ignored."""

    def __init__(self, markup):
        super().__init__()
        self.nodes, self.tags = [], set()
        self.feed(re.sub(r"(?s)<(script|style)>.*?</\1>", "", markup))
        self.text = "".join(self.nodes)

    def handle_starttag(self, name, attributes):
        self.tags |= {name, *(key for key, _ in attributes)}

    def handle_data(self, data):
        self.nodes.append(data)


def shown(result):
    return Reader(html.render(result if isinstance(result, list) else [result])).text


def panels(result, hole=0):
    packed = re.search(r'data-packed="(.*?)"', result.to_html())[1]
    return json.loads(zlib.decompress(base64.b64decode(packed)))["holes"][str(hole)]["panels"]


def states(clause, script, **inputs):
    (hole,) = lmmagic.run(f'"[X]" where {clause}', model=scripted(script), **inputs).holes
    return [step.states[0] for step in hole.steps]


def test_a_panel_gives_probabilities_before_and_after_and_the_clause():
    toy = Toy(lambda _: {"sunny": 3.0, "a": 2.0, "b": 1.0}, ["sunny"], alphabet="ab", floor=-30)
    result = lmmagic.run('"[R]" where len(R) < 2', model=toy)
    step = result.holes[0].steps[0]
    assert step.overruled and step.after_masking(step.probability) == pytest.approx(0.731, abs=1e-3)
    words = Reader(panels(result)[0]).text
    assert "wanted sunny (67%), which was removed by len(R) < 2" in words
    assert "a 24% 73%◀ chosen" in words and "VAR true INC 0 characters DEC 1 to spare" in words
    assert words in shown(result)


def test_allowed_tokens_are_recorded_when_all_favourites_are_masked():
    toy = Toy(lambda _: dict.fromkeys("vwxyz", 9.0) | {"b": 1.0})
    result = lmmagic.run('"[X]" where X in ["a", "b"]', model=toy)
    assert [other.text for other in result.holes[0].steps[0].best_allowed] == ["b", "a"]
    flag = "The mask led to 'b', to which the model gave <0.01%."
    assert flag in shown(result) and flag in text.render([result])


def test_final_states_follow_the_paper():
    def marks(*arguments):
        return [("FIN" if s.final else "VAR", s.holds) for s in states(*arguments)]

    assert marks("len(X) > 1", "abc") == [("VAR", False)] * 2 + [("FIN", True)] * 2
    assert marks('"b" in X', "abc") == [("VAR", False)] * 2 + [("FIN", True)] * 2
    assert marks('"z" not in X', "ab") == [("VAR", True)] * 3
    assert marks('X.startswith("a") or len(X) < 1', "ab") == [("VAR", True)] + [("FIN", True)] * 2
    options = states('X in ["ab", "ac", "b"]', "ab")
    assert [state.shrinks for state in options] == ["3 options left", "2 options left"]


def test_states_run_no_predicate_and_survive_a_pattern_that_backtracks():
    calls = []
    judged = states("ok(X)", "abcdef", ok=lambda value: not calls.append(value))
    assert set(calls) == {"abcdef"} and {state.holds for state in judged} == {None}
    assert len(states(r'REGEX(X, "(a|aa)+[.]")', "a" * 59 + ".")) >= 60


def test_a_search_keeps_its_pruned_branches(tmp_path):
    source = 'beam(n=2)\n"[A],[B]" where len(A) == 3 and len(B) == 3'
    results = lmmagic.run(source, model=noisy(3, alphabet="abc,"))
    finals = [result.prompt for result in results]
    lost = [",".join("".join(texts) for _, texts in one.holes) for one in results[0].pruned]
    assert lost and not any(final.startswith(text) for text in lost for final in finals)
    assert f"2 results, {len(lost)} pruned" in shown(results)
    assert shown(results).count("✂ outscored") == len(lost)
    results[0].save(tmp_path / "r")
    assert lmmagic.load(tmp_path / "r") == results[0]


def test_the_cache_savings_of_a_second_run(tiny):
    source = '"Savings of a cab, a bad cab:[X]" where len(TOKENS(X)) == 4'
    first, second = (lmmagic.run(source, model=tiny) for _ in range(2))
    assert second.usage.cached_tokens > first.usage.cached_tokens + 5
    assert second.usage.cached_steps == 4 and "and 4 steps" in shown(second)


def test_holes_say_why_they_ended():
    source = '"{:user}{long}{:assistant}[S]" where len(S) > 5 and STOPS_AT(S, ".")\n"[N: int]" where N == 4\n"[M]" distribution M in ["x", "y"]'
    result = lmmagic.run(source, model=scripted(":Hi. Go home. Bye."), long="w " * 900)
    words = shown(result)
    for fact in (
        "user",
        "900 words in all",
        "stop phrase",
        "Passed over the stop '.'",
        "int N == 4",
        "forced",
        "◀ best",
    ):
        assert fact in words


def test_attempts_show_grid_values_feedback_and_diff():
    source = (
        '"Say:[X]" where STOPS_AT(X, ".")\nassert "red" not in X, "No red."\nsuggest len(X) < 50'
    )
    toy = scripted(lambda prompt: "Say: a blue cab." if "No red" in prompt else "Say: a red cab.")
    result = lmmagic.run(source, model=toy, retries=1, repair="feedback")
    words = shown(result)
    assert "'red' not in X✗ false✓ held" in words and "len(X) < 50✓ held✓ held" in words
    assert "where X = ' a red cab.'" in words and "went back to X" in words
    assert result.attempts[0].feedback in words
    assert re.search("<del[^>]*> red</del><ins[^>]*> blue</ins>", result.to_html())


def test_conflicts_are_shown():
    source = '"[X]"\nassert len(X) < 2\nassert "long" in X'
    with pytest.raises(lmmagic.AssertionFailed) as raised:
        lmmagic.run(source, model=scripted("abc"), retries=1)
    assert "Conflict." in shown(raised.value.result)
    assert "Conflict." in text.render([raised.value.result])


@pytest.mark.parametrize(
    ("old", "new"), [("a b, c", "a x, c\n"), ("", "é 🦉"), ("one two", "three")]
)
def test_each_side_of_a_diff_is_its_text(old, new):
    assert Reader(word_diff(old, new, added=False)).text == old
    assert Reader(word_diff(old, new, removed=False)).text == new


def test_text_stays_text_everywhere():
    nasty = '"><img onerror=x></script>$a$ \\(b\\) \x1b\u202e'
    source = (
        '"{nasty}[X]" where X == nasty\nsuggest len(X) < 1, nasty\n"[D]" distribution D in [nasty]'
    )
    query = lmmagic.query(source, model=scripted(nasty, pieces=[nasty[:14]]), retries=1)
    with pytest.warns(lmmagic.SuggestionWarning):
        batch = query.map([{"nasty": nasty, nasty: nasty}])
    (result,), fields = batch, {nasty: nasty}
    example = reports.ConsideredExample(fields, fields, False, nasty, result.attempts)
    for markup in (
        result.to_html(),
        html.streaming(result),
        batch._repr_html_(),
        lmmagic.evaluate(
            {nasty: query, "b": query}, [{"nasty": nasty, "y": nasty}], gold={"D": "y"}
        ).to_html(),
        render_compilation(reports.Compilation([example], [0.5])),
        "".join(panels(result)),
    ):
        page = Reader(markup)
        assert "><img" in page.text and not {"img", "onerror"} & page.tags
        assert all(len(node) == 1 for node in page.nodes if set(node) & set("$\\"))  # for MathJax
        assert not set("\x1b\u202e") & set(markup)
    assert not set("\x1b\u202e") & set(text.render([result]))


def test_a_character_split_over_tokens_is_whole():
    result = lmmagic.run('"[W]" where W in ["雪", "🦉"]', model=scripted("🦉"))
    assert result.W in shown(result) and "\ufffd" not in shown(result) + "".join(panels(result))


def test_a_result_of_format_1_is_shown():
    result = lmmagic.load(SAVED / "result-v1.json")
    assert "Attempt 2" in shown(result) and "◀ chosen" in panels(result)[0]


def test_a_compilation_says_what_it_kept():
    examples = [reports.ConsideredExample({"n": n}, {}, n == 1, f"reason {n}") for n in range(2)]
    words = Reader(render_compilation(reports.Compilation(examples, [0.2, 0.9]))).text
    assert "kept 1 of 2" in words and "✗ left outreason 0" in words and "0.9◀ best" in words


def test_a_record_of_200_tokens_is_small():
    result = lmmagic.run('"[X]" where len(TOKENS(X)) == 200 and "e" not in X', model="random")
    assert len(json.dumps(result.to_html())) < 150_000


def test_a_long_holes_strip_keeps_its_peaks():
    (hole,) = lmmagic.run('"[X]" where len(TOKENS(X)) == 500', model="random").holes
    peak = max(range(500), key=lambda index: hole.steps[index].masked_mass)
    drawn = masks.strip(hole, 0)
    assert drawn.count("data-at") == 100 and f'data-at="0.{peak}"' in drawn


def test_a_terminal_gets_colour_and_a_file_none():
    result = lmmagic.run('"Say [X]"', model=scripted("Say hi"))
    assert "\x1b[32m[X:hi]" in text.render([result], colour=True)
    assert "\x1b" not in text.render([result])


def both(result):
    """The words of the HTML view and of the text view."""
    return shown(result), text.render(result if isinstance(result, list) else [result])


def made(*segments, **facts):
    return Result("", {}, [Attempt(segments, {})], **facts)


@pytest.mark.parametrize(
    ("before", "piece", "expected"),
    [
        ("a雪".encode()[:3], b"\xa8", "雨"),
        ("雪".encode(), "雪!".encode(), "雪!"),
        (b"", b" \xe9\x9b", " ⟨start of a character (CJK): E9 9B⟩"),
        (b"a", b"\xd0", "⟨start of a character (Cyrillic): D0⟩"),
        (b"\xf0", b"\x9f", "⟨start of an emoji: F0 9F⟩"),
        ("🦉".encode()[:3], b"\x89\xf0", "🦉⟨start of a character: F0⟩"),
        (b"a", b"\xa8", "⟨bytes that fit no character here: A8⟩"),
    ],
)
def test_a_token_is_named_by_its_characters(before, piece, expected):
    assert label(piece, before) == expected


@pytest.mark.parametrize("word", ["雪", "👩‍🚀", "कि"])
def test_no_mark_falls_within_a_character(word):
    result = lmmagic.run('"[W]" where W == word', model=scripted("x"), word=word)
    markup = result.to_html()
    assert markup.count('class="lmm-flag"') == 1 and word in Reader(markup).nodes
    words = Reader("".join(panels(result))).text + shown(result)
    assert f"part of {word[0]}" in words and not re.search(r"\\x[89a-f]|led to ''", words)


def test_a_token_of_a_space_and_some_bytes_is_not_called_a_space():
    begins = Alternative(" ⟨start of an emoji: F0 9F⟩", 0.001, None, 7)
    steps = (
        Step(7, " ", 1, probability=0.001, masked_mass=0.99, best_allowed=[begins]),
        Step(8, "🐼", 1),
    )
    hole = Hole("X", " 🐼", " 🐼", "constraint", steps=steps)
    assert "The mask led to a part of '🐼'" in remarks.flag(hole)
    assert step_label(steps, 0) == "·part of 🐼" and step_label(steps, 1) == "🐼"
    assert spelt(begins.text) == "·⟨start of an emoji: F0 9F⟩"


@pytest.mark.parametrize(
    ("old", "new", "added"),
    [
        ("यह एक लड़का है", "यह एक लड़की है", " लड़की"),
        ("北京是中国的首都", "南京是中国的首都", "南"),
        ("good job 👍🏽", "good job 👍🏿", " 👍🏿"),
    ],
)
def test_a_diff_marks_what_a_reader_takes_for_a_word(old, new, added):
    assert re.findall("<ins[^>]*>(.*?)</ins>", word_diff(old, new)) == [added]


def test_attempts_are_in_the_order_made_when_an_early_one_stands():
    with warnings.catch_warnings(action="ignore"):
        source = '"[X]" where X in ["a", "b", "c"]\nsuggest never(X)'
        result = lmmagic.run(source, model=scripted("a"), retries=2, never=lambda x: False)
    assert result.attempts[-1].number == 1
    page, plain = both(result)
    assert re.findall(r"Attempt (\d)", page) == list("123123")
    assert re.findall(r"attempt (\d)( \(it stands\))?", plain)[0] == ("1", " (it stands)")
    first = result.to_html().split('class="lmm-attempt"')[1]
    assert "it stands" in first and "<ins" not in first and "changes" not in first


def test_a_favourite_that_was_passed_over_has_a_reason():
    model = Toy(lambda text: {"Paris": 9.0, "Rome": 4.0}, ["Paris", "Rome"])
    source = '"[C]" where C in ["Paris", "Rome"]\nassert len({C, "Paris"}) == 2'
    words = Reader(panels(lmmagic.run(source, model=model, retries=1))[0]).text
    assert "The decoder took Rome" in words and "'Paris' failed in attempt 1" in words
    results = lmmagic.run('sample(n=3)\n"[X]" where len(X) == 4', model="random", seed=0)
    assert "It was sampled." in "".join(panels(results[0]))


@pytest.mark.parametrize("template", ["{same}{word}.", "{word}. {same}", "{same}{word} {same}"])
def test_a_comparison_shows_where_long_inputs_differ(template):
    texts = [template.format(same="All is well. " * 45, word=word) for word in ("Good", "Awful")]
    left, right = (made(Text("inserted", text, "review")) for text in texts)
    markup = side_by_side(Page(), left, right, ("", ""))
    assert re.search("<del[^>]*> ?Good</del>.*<ins[^>]*> ?Awful</ins>", markup)


def test_every_one_of_ten_samples_opens():
    results = lmmagic.run('sample(n=10)\n"[X]" where len(X) == 4', model="random", seed=0)
    assert html.render(results).count('class="lmm-holes"') == 10
    long = lmmagic.run('sample(n=10)\n"[X]" where len(X) == 120', model="random", seed=0)
    assert long[9].X in shown(long) and "See results[9]" in shown(long)


def test_the_tree_nests_only_where_results_part():
    source = 'beam(n=3)\n"[A],[B]" where len(A) == 20 and len(B) == 20'
    results = lmmagic.run(source, model=noisy(3, alphabet="abc,"))
    assert len(results[0].pruned) > 10 and html.render(results).count('"lmm-twig"') <= 5


def test_a_hole_that_runs_past_its_closing_text_gets_a_hint():
    result = lmmagic.run('"Go:[X]\\n```"', model=scripted("Go:SELECT 1;\n```\nThis query"))
    assert all("STOPS_BEFORE(X, '```')" in words for words in both(result))


def test_what_lmmagic_added_is_marked_with_its_reason():
    result = made(
        Text("role", "system", "to name the fields"),
        Text("added", "Give name and age.", "to name the fields"),
        Text("role", "assistant"),
        Text("added", "Label: ", "to begin the turn"),
        Hole("Y", "a", "a", "model", "Y in labels", distribution=(("a", 0.75), ("b", 0.25))),
    )
    page, plain = both(result)
    for words in page, plain:
        assert "to name the fields; to begin the turn. --literal" in words
        assert "scored whole. --literal (literal=True) shows the masks token by token" in words
    assert "system · added by lmmagic" in page and "assistant · added" not in page
    assert "([+system]) [+Give name and age.]" in plain and "[+Label: ][Y:a]" in plain
    assert "--literal" not in "".join(both(made(Text("role", "user"), Text("template", "Hi"))))


def test_thoughts_spans_votes_and_weights_are_shown():
    source = "x " * 400 + "Ada Lovelace met Bob." + " y" * 400
    spans = (Excerpt(source, 800, 812, "host"), Excerpt(source, 817, 820, "guests[0]"))
    hole = Hole("P", "{}", {}, "model", thought="Two <people>.", spans=spans)
    result = made(hole, votes=[(["a"], 0.75), (2, 0.25)], weight=0.4)
    page, plain = both([result, replace(result, weight=0.6)])
    assert re.findall("<mark[^>]*>(.*?)</mark><sup><bdi>(.*?)<", result.to_html()) == [
        ("Ada Lovelace", "host"),
        ("Bob", "guests[0]"),
    ]
    assert "x " * 100 not in page and "host from 800:812" in plain
    for words in page, plain:
        assert all(f in words for f in ("Two <people>.", "['a'] 75%", "weight 40%", "weight 60%"))
