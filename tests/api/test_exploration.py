"""Branching, editing, searching and running again, as the widgets ask for them."""

import dataclasses

import pytest

import lmmagic
from lmmagic.api.exploration import MAX_RUNS, Explorer, explore
from lmmagic.views.widgets import AttemptsWidget, HolesWidget, Inspector, MasksWidget, compare
from tests.support.toys import Toy, noisy, replier, scripted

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
    """Outside all that an explorer puts back, so that it shows what really ran."""
    return []


@pytest.fixture
def run(logged):
    return explore(PETS, model=pets(), log=lambda text: logged.append(text))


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
    widget._handle_custom_msg({"id": 1, "version": widget.version, **request}, [])
    assert sent[-1]["done"]
    return sent[-1]["html"]


def test_widgets_on_one_explorer_move_together(run):
    holes, masks = HolesWidget(run), MasksWidget(run)
    assert "PET in" in ask(masks, action="search", at="0.0", fields={"text": "fish"})
    assert "breaks" in ask(masks, action="edit", at="0.0", fields={"value": "fish"})
    assert ask(masks, action="edit", at="0.0", fields={"value": "dog"}) == ""
    assert "woof" in holes.html and "woof" in masks.html
    assert "had changed" in ask(masks, action="pick", at="0.0", tokens=[1], version=1)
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


def first_match(run, text, step=0):
    return run.search(run.result.holes[0], step, text)[0]


def test_search_judges_the_whole_word_and_names_the_piece():
    model = scripted("Said: The cook.", pieces=[" The", " wait", "er", " cook"])
    run = explore('"Said:[S]" where "waiter" not in S', model=model)
    waiter = first_match(run, "waiter", 1)
    assert (waiter.pieces, waiter.last) == ((" wait", "er"), 1)
    assert waiter.removed_by == "'waiter' not in S" and waiter.kept_share == 0
    assert first_match(run, "wait", 1).removed_by is None
    shown = ask(Inspector(run), action="search", at="0.1", fields={"text": "waiter"})
    assert "✗ refused at <code>er</code> (piece 2 of 2)" in shown


@pytest.mark.parametrize("lead", ["Stars: ", "Stars:", "Stars=("])
@pytest.mark.parametrize(
    ("text", "is_allowed"), [("42", False), ("4", True), ("2.5", True), ("5.5", False)]
)
def test_search_reads_a_whole_number(lead, text, is_allowed):
    model = scripted(f"{lead}3", pieces=[" 3", " 4", "(3"])
    run = explore(f'"{lead}[N: int]" where 2 <= N <= 4', model=model)
    match = first_match(run, text)
    assert (match.removed_by is None) == is_allowed and not match.ends


def test_a_word_that_was_found_is_taken_whole_and_a_stop_in_it_is_named():
    run = explore('"[X]" where STOPS_AT(X, ".")', model=scripted("ab.", pieces=["ca"]))
    (cab,) = (m for m in run.search(run.result.holes[0], 0, "cab") if m.text == "cab")
    stopped = first_match(run, "a.b")
    assert (stopped.pieces[stopped.last], stopped.removed_by) == (".", None)
    assert run.pick(run.result.holes[0], 0, cab.tokens).title == "Run 2: 'cab' in X"
    assert run.result.X == "cab."


@pytest.mark.parametrize("clause", ['C in ["blue", "grey"]', 'STOPS_AT(C, "e")', "len(C) < 9"])
def test_typed_text_scores_as_it_would_have_had_the_model_written_it(clause):
    def prefer(text):
        return {"blue": 3.0, "grey": 1.0, "gre": 1.0} if text == "Sky:" else {None: 6.0}

    run = explore(f'"Sky:[C]" where {clause}', model=Toy(prefer, ["blue", "grey", "gre"]))
    first = run.result
    run.edit(first.holes[0], "blue")
    assert run.result.score == pytest.approx(first.score, abs=1e-4) and first.score < -0.1
    run.edit(first.holes[0], "gre" if "STOPS" in clause else "grey")
    assert run.result.score == pytest.approx(first.score - 2, abs=1e-3)


@dataclasses.dataclass
class Person:
    name: str
    age: int


@pytest.mark.parametrize(
    "text", ['{"name":"Bob","age":4}', '{\n  "age": 4,\n  "name": "B\\u006fb"\n}']
)
def test_an_edit_takes_json_in_any_layout(text):
    run = explore('"[P: Person]"', model=scripted('{"name": "Al", "age": 3}'), Person=Person)
    run.edit(run.result.holes[0], text)
    assert Person("Bob", 4) == run.result.P
    with pytest.raises(lmmagic.ConstraintError, match="breaks"):
        run.edit(run.result.holes[0], '{"name":"Bob"}')


def test_a_branch_is_compared_with_the_result_that_it_came_from():
    run = explore('sample(n=4)\n"[X]" where len(X) == 5', model="random", seed=1)
    fourth = run.shown.results[3]
    run.edit(fourth.holes[0], "hello")
    left, right = run.compared()
    assert left.title == "Run 1: original, result 4" and left.results[0] is fourth
    run.show(run.runs[0])
    assert run.compared()[1].results[0] is fourth and right.results[0].X == "hello"


def in_notebook(set_up, source):
    """An explorer whose query reads a namespace, as a cell's does."""
    names = {"__name__": "__main__"}
    exec(set_up, names)
    query = lmmagic.Query(lmmagic.parse(source), names, {"model": scripted("a")})
    return explore(query), names


@pytest.mark.parametrize(
    ("set_up", "change", "state"),
    [
        ("log = []", "log.append(X)", "log"),
        ("log = []; add = log.append", "add(X)", "log"),
        ("d = {'k': [set()]}", "d['k'][0].add(X); d[X] = 1", "d"),
        ("import collections; c = collections.Counter()", "c[X] += 1", "c"),
        ("n = 0\ndef bump():\n    global n\n    n += 1", "bump()", "n"),
        ("log = []\nclass B:\n    def put(self, x): log.append(x)\nb = B()", "b.put(X)", "log"),
        ("class Box: pass\nbox = Box()", "box.last = X", "vars(box)"),
        ("import numpy; a = numpy.zeros(1)", "a[0] += ord(X)", "a"),
    ],
)
def test_exploring_leaves_the_notebooks_data_alone(set_up, change, state):
    run, names = in_notebook(set_up, f'"[X]" where len(X) == 1\n{change}')
    before, bound = repr(eval(state, names)), dict(names)
    run.edit(run.result.holes[0], "b")
    run.rerun()
    assert [one.results[0].error for one in run.runs] == [None] * 3
    assert repr(eval(state, names)) == before and run.unprotected == []
    assert all(names[name] is value for name, value in bound.items())


def test_what_cannot_be_put_back_is_named():
    set_up = "import io, re; out = io.StringIO(); big = [0] * 200_000; word = re.compile('a')"
    run, _ = in_notebook(set_up, '"[X]" where len(X) == 1\nout.write(X); big[0] = word')
    assert run.unprotected == ["big", "out"]
    assert "cannot undo a change to <b>big, out</b>" in Inspector(run).html


def test_every_tool_sees_the_data_as_it_was_at_its_place():
    source = 'seen.append("c")\n"[X]" where len(X) == 1 and banned not in X and X not in seen\nseen.append(X)\n"{seen}"'
    run, names = in_notebook("banned = 'a'; seen = []", source)
    hole = run.result.holes[0]
    names["banned"] = "b"
    names["seen"].append("d")
    assert "a" in [match.text for match in run.search(hole, 0, "a") if match.removed_by]
    for text in "ac":
        with pytest.raises(lmmagic.ConstraintError):
            run.edit(hole, text)
    assert run.edit(hole, "b").results[0].prompt == "b['c', 'b']"
    assert run.edit(hole, "d").results[0].prompt == "d['c', 'd']"
    assert run.rerun().results[0].prompt == run.runs[0].results[0].prompt
    assert (names["banned"], names["seen"]) == ("b", ["c", hole.value, "d"])


def test_an_interrupt_is_answered_and_keeps_the_data_and_the_run_so_far():
    source = '"[X]" where len(X) == 1\nlog.append(X); print("got", X)\nif X == "b":\n    raise KeyboardInterrupt'
    run, names = in_notebook("log = []", source)
    widget = Inspector(run)
    assert "Interrupted" in ask(widget, action="edit", at="0.0", fields={"value": "b"})
    assert names["log"] == ["a"] and run.result.error == "KeyboardInterrupt"
    assert run.shown.printed == "got b\n" and "got b" in widget.html


def test_a_hole_with_no_value_says_why_it_has_no_tools():
    def prefer(text):
        if len(text) > 2:
            raise KeyboardInterrupt
        return {"a": 9.0}

    run = Explorer(lmmagic.query('"[X]"'), {"model": Toy(prefer)})
    with pytest.raises(KeyboardInterrupt):
        run.run()
    assert "stopped before it had a value" in run.obstacle(run.result.holes[0])


def test_the_record_says_which_run_is_shown_and_which_are_dropped(run):
    widget, hole = Inspector(run), run.result.holes[0]
    for _ in range(MAX_RUNS):
        run.edit(hole, " dog")
    assert "Showing Run 13: PET edited" in widget.html
    assert "the next one drops Run 3. 1 earlier run had to go" in widget.html
    ask(widget, action="show", run=5)
    assert run.shown.title == "Run 5: PET edited"


def test_numbers_are_read_as_a_browser_sends_them():
    run = explore('"{n}[X]" where X == "."', model=scripted("."), n=1)
    widget = Inspector(run)
    assert ask(widget, action="rerun", fields={"input.n": "2.0", "seed": "1e3"}) == ""
    assert run.shown.title == "Run 2: other n, seed 1000"
    refusal = ask(widget, action="rerun", fields={"input.n": "2", "seed": "1.5"})
    assert "seed is a whole number, not '1.5'" in refusal


def test_a_hole_whose_options_were_scored_can_take_another():
    source = (
        '"{:user}Which?{:assistant}[T]" where T in ["tea", "milk"]\n"{:user}{T}{:assistant}[R]"'
    )
    toy = replier(lambda request: {"Label: tea": 0.75, "Label: milk": 0.25})
    run = explore(source, model=toy)
    first, (hole, _) = run.result, run.result.holes
    assert hole.distribution and not hole.steps and not run.obstacle(hole)
    with pytest.raises(lmmagic.OptionError, match="scored whole, which --literal turns off"):
        run.search(hole, 0, "milk")
    assert ask(Inspector(run), action="edit", at="0.0", fields={"value": "milk"}) == ""
    assert (run.result.error, run.result.T) == (None, "milk")
    assert run.result.prompt.split("milk")[0] == first.prompt.split("milk")[0]
    assert run.result.prompt.count("Label: milk") == 1 and run.result.score < first.score
    assert run.compared()[0].results[0] is first


def test_a_branch_keeps_what_lmmagic_added_and_the_draft():
    working = "Let's think step by step. First, two and two is 4."
    toy = replier(lambda request: [working, f"{working}\n\nAnswer (the value alone): 4"])
    run = explore('"{:user}2 + 2?{:assistant}[N: int]"', model=toy, thinking=30)
    first = run.result
    assert first.prompt.endswith(f"{working}\n\nAnswer (the value alone): 4")
    run.edit(first.holes[0], "5")
    assert run.result.prompt == first.prompt[:-1] + "5"
    assert run.result.holes[0].thought == first.holes[0].thought != ""


def test_a_finished_hole_is_streamed(monkeypatch):
    monkeypatch.setattr("lmmagic.api.exploration.SECONDS_BETWEEN_FRAMES", 0)
    run, frames = explore('"[X]" where len(X) == 1', model=scripted("a")), []
    monkeypatch.setattr("time.monotonic", lambda: 0.0)
    run.edit(run.result.holes[0], "b", frames.append)
    assert (frames[-1].holes[0].value, run.result.error) == ("b", None)
