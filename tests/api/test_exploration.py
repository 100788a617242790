"""Branching, editing, searching and running again, as the widgets ask for them."""

import pytest

import lmmagic
from lmmagic.api.exploration import MAX_RUNS, explore
from lmmagic.views.widgets import AttemptsWidget, HolesWidget, Inspector, MasksWidget, compare
from tests.support.toys import Toy, noisy, scripted

PETS = """
log("start")
seen = []
"Pet:[PET]" where PET in [" cat", " dog", " owl"]
seen.append(PET)
log(PET)
" says[SOUND]" where STOPS_AT(SOUND, ".")
" {seen}"
"""


def pets():
    def prefer(text):
        if text.endswith("Pet:"):
            return {" fish": 9.0, " cat": 8.0, " dog": 7.0}
        if text.endswith(" says"):
            return {" woof" if "dog" in text else " miaow": 20.0}
        return {".": 20.0}

    return Toy(prefer, [" fish", " cat", " dog", " owl", " woof", " miaow"])


@pytest.fixture
def logged():
    return []


@pytest.fixture
def run(logged):
    return explore(PETS, model=pets(), log=logged.append)


def token(run, text):
    (found,) = (t for t in run.search(run.result.holes[0], 0, text) if t.text == f" {text}")
    return found


def test_a_branch_starts_from_a_snapshot(run, logged):
    first = run.result
    counted = first.usage.generated_tokens
    run.pick(first.holes[0], 0, token(run, "dog").token)
    assert run.result.prompt == "Pet: dog says woof. [' dog']"
    assert logged == ["start", " cat", " dog"]
    assert run.result.holes[0].steps[0].picked and run.against.results == [first]
    assert first.prompt == "Pet: cat says miaow. [' cat']"
    assert first.usage.generated_tokens == counted


def test_a_branch_can_be_branched_and_keeps_the_tokens_before(run, logged):
    run.edit(run.result.holes[0], " dog")
    sound = run.result.holes[1]
    run.pick(sound, 1, ord("!") + 1)
    assert run.result.variables == {"PET": " dog", "SOUND": " woof!."}
    assert logged.count("start") == 1 and len(run.runs) == 3


def test_search_says_whether_a_token_was_allowed_and_why_not(run):
    fish, owl = token(run, "fish"), token(run, "owl")
    assert fish.removed_by == "PET in [' cat', ' dog', ' owl']" and fish.probability > 0.5
    assert owl.removed_by is None and owl.probability < 0.001


def test_a_masked_token_cannot_be_picked(run):
    with pytest.raises(lmmagic.ConstraintError, match="' fish' is masked here: PET in"):
        run.pick(run.result.holes[0], 0, token(run, "fish").token)
    assert len(run.runs) == 1


@pytest.mark.parametrize(
    ("hole", "text", "message"),
    [
        (0, " fish", "breaks:\n  - PET in"),
        (0, " ca", "breaks"),
        (0, "", "breaks"),
        (1, "a.b", "stop phrase"),
    ],
)
def test_an_edit_must_satisfy_its_clause(run, logged, hole, text, message):
    with pytest.raises(lmmagic.ConstraintError, match=message):
        run.edit(run.result.holes[hole], text)
    assert len(run.runs) == 1 and logged == ["start", " cat"]


def test_a_predicate_judges_an_edit_by_the_variables_of_its_time():
    source = 'used = []\nfor _ in range(2):\n    "[X];" where len(X) == 1 and is_new(X, used)\n    used.append(X)'
    run = explore(source, model=scripted("a;b;"), is_new=lambda x, used: x not in used)
    first, second = run.result.holes
    with pytest.raises(lmmagic.ConstraintError, match="is_new"):
        run.edit(second, "a")
    run.edit(first, "b")  # the finished run has used it, but had not at this hole
    assert run.result.holes[0].value == "b" != run.result.holes[1].value


def test_a_pick_is_never_given_up_for_a_valid_value():
    run = explore(
        '"[X]" where len(X) == 2 and ok(X)',
        model=scripted("ab", alphabet="abc"),
        ok=lambda x: x[0] != "c",
    )
    with pytest.raises(lmmagic.ConstraintError):
        run.pick(run.result.holes[0], 0, 3)
    assert len(run.runs) == 1


@pytest.mark.parametrize("seed", range(6))
def test_every_pick_that_is_offered_gives_a_valid_value(seed):
    source = '"a [X]" where REGEX(X, "[ab]{2,5}c?") and "bb" not in X\n"[N: int]" where N < 30'
    model = noisy(seed, alphabet="abc 0123", pieces=[" a", " b", "ab", "12"])
    run = explore(source, model=model)
    hole = run.result.holes[0]
    for index, step in enumerate(hole.steps):
        for other in step.alternatives + step.best_allowed:
            if other.ends or not other.removed_by:
                run.pick(hole, index, other.token)
                text = run.result.variables["X"]
                assert text.startswith("".join(s.text for s in hole.steps[:index]))
                assert lmmagic.run(
                    source.replace('" where', f'" where X == {text!r} and', 1), model=model
                )
    assert 1 < len(run.runs) <= MAX_RUNS and run.runs[0].results[0].holes[0] is hole


def test_an_edit_still_meets_the_assertions():
    source = '"[X]" where len(X) == 1\nassert X != "b", "No b."'
    run = explore(source, model=scripted("a"))
    run.edit(run.result.holes[0], "b")
    assert "No b." in run.result.error and run.runs[0].results[0].error is None
    run = explore(source, model=scripted("a"), retries=1)
    run.edit(run.result.holes[0], "b")
    assert [attempt.variables["X"] != "b" for attempt in run.result.attempts] == [False, True]


def test_a_beam_and_a_nested_query_can_be_branched():
    run = explore(
        'beam(n=2)\n"[A],[B]" where len(A) == 1 and len(B) == 1', model=noisy(1, alphabet="ab,")
    )
    run.edit(run.shown.results[1].holes[0], ",")
    assert [result.variables["A"] for result in run.shown.results] == [","]
    inner = lmmagic.query('"[Y]" where len(Y) == 1\nreturn Y * 2')
    run = explore('"[X: inner]!"', model=scripted("a"), inner=inner)
    run.edit(run.result.holes[0].inner[0], "z")
    assert run.result.prompt == "zz!"


def test_a_cells_function_keeps_reading_the_first_runs_variables():
    run = explore('def get():\n    return X\n"[X]" where len(X) == 1', model=scripted("a"))
    run.edit(run.result.holes[0], "b")
    assert run.execution.variables["get"]() == "a"


def test_running_again_with_other_settings():
    run = explore('"{word}[X]" where len(X) == 8', model=noisy(0, alphabet="abc"), word="a")
    assert run.settings() == ({"word": "a"}, {"seed": None, "temperature": 0.0})
    greedy = run.result.prompt
    sampled = {
        run.rerun({}, {"temperature": 5.0, "seed": seed}).results[0].prompt for seed in (1, 2, 1)
    }
    assert len(sampled - {greedy}) == 2
    assert run.rerun({"word": "cc"}).title == "Run 5: other word" and run.result.prompt[:2] == "cc"
    with pytest.raises(lmmagic.OptionError, match="seed is a whole number"):
        run.rerun({}, {"seed": -1})


def ask(widget, **request):
    sent = []
    widget.send = sent.append
    widget._handle_custom_msg({"id": 1, "version": widget._version, **request}, [])
    assert sent[-1]["done"]
    return sent[-1]["html"]


def test_widgets_on_one_explorer_move_together(run):
    holes, masks = HolesWidget(run), MasksWidget(run)
    assert "PET in" in ask(masks, action="search", at="0.0", fields={"text": "fish"})
    assert "breaks" in ask(masks, action="edit", at="0.0", fields={"value": "fish"})
    assert ask(masks, action="edit", at="0.0", fields={"value": "dog"}) == ""
    assert "woof" in holes.html and "woof" in masks.html
    assert "out of date" in ask(masks, action="pick", at="0.0", token=1, version=1)
    holes.close()
    masks.close()
    assert not run.listeners


def test_controls_keep_each_inputs_type():
    run = explore(
        '"{n!r} {on!r} {text!r}[X]" where X == "."',
        model=scripted("."),
        n=1,
        on=True,
        text="</textarea>",
    )
    widget = Inspector(run)
    assert "&lt;/textarea&gt;" in ask(widget, action="controls")
    ask(widget, action="rerun", fields={"input.n": "2", "input.text": "b", "seed": ""})
    assert run.result.prompt == "2 False 'b'."


def test_widgets_take_plain_results_and_refuse_anything_else(run):
    assert "judged no assertion" in AttemptsWidget(run.result).html
    first = run.result
    run.edit(first.holes[0], " dog")
    assert "> cat</del>" in compare(first, run).html and "> dog</ins>" in compare(first, run).html
    with pytest.raises(lmmagic.OptionError, match="not 'text'"):
        HolesWidget("text")
