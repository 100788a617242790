import pytest

import lmmagic
from lmmagic import lmql
from lmmagic.lmql.ops import LMQLOp, NextToken, Node, fmap, tset
from tests.support.toys import holes, noisy, scripted


@lmql.query
def reasoned(style="slowly"):
    """lmql
    "(think {style})[WHY];[ANSWER]" where STOPS_BEFORE(WHY, ";") and STOPS_BEFORE(ANSWER, ".")
    return ANSWER.strip()
    """


@lmql.query
def items(count):
    """
    for i in range(count):
        "-[ITEM]" where STOPS_AT(ITEM, ",")
    """


@lmql.query
def number():
    """
    "(n)[N: int]"
    return N
    """


THINKER = ["(think slowly) hmm; yes. More", "(think fast) eh; no. More"]


@pytest.mark.parametrize(
    ("hole", "answer"),
    [
        ('[X: reasoned]"', "yes"),
        ("[X: reasoned('fast')]\"", "no"),
        ("[X: reasoned(style='fast')]\"", "no"),
        ("[X]\" where reasoned(X, 'fast')", "no"),
    ],
)
def test_a_returned_value_replaces_the_callees_text(hole, answer):
    toy = scripted(*THINKER)
    result = lmmagic.run(f'"Q:{hole}\n"!"', model=toy, reasoned=reasoned)
    assert (result.prompt, result.variables) == (f"Q:{answer}!", {"X": answer})
    assert toy.prompts[0].startswith("Q:(think")


def test_without_a_return_the_text_stays():
    result = lmmagic.run('"Q:[X: items(2)]"', model=scripted("Q:-a,-b,-c,"), items=items)
    assert (result.prompt, result.variables) == ("Q:-a,-b,", {"X": "-a,-b,"})


def test_the_callers_where_binds_the_callee():
    def value(hole, clause, toy):
        names = {"items": items, "reasoned": reasoned, "number": number}
        return holes(
            f'"Q:[X: {hole}]" where {clause}', toy, **{k: names[k] for k in names if k in hole}
        )["X"]

    assert value("items(1)", "len(X) <= 3", scripted("Q:-abcdef,")) == "-ab"
    assert value("items(2)", "STOPS_BEFORE(X, 'b')", scripted("Q:-abc,-d,")) == "-a"
    assert value("reasoned", "X in ['no', 'maybe']", scripted(*THINKER)) in ("no", "maybe")
    assert value("number", "X > 50", scripted("(n)7")) > 50
    with pytest.raises(lmmagic.ConstraintError, match="nested query gave"):
        value("items(2)", "X.count('-') == 1", scripted("Q:-a,-b,"))


@pytest.mark.parametrize(
    ("callee", "clause", "value"),
    [
        ('"[A]"\nreturn A.upper()', 'STOPS_BEFORE(X, ".")', "12AB"),
        ('"[@str.upper A]" where len(A) == 4\nreturn A', 'X in ["12AB"]', "12AB"),
        ('"[A]" where len(A) == 2\nA = int(A)\nreturn A', "X > 5", 12),
        ('"[A]"\nreturn A.strip()', "INT(X) and X > 5", 12),
    ],
)
def test_the_callers_where_judges_the_value_that_is_returned(callee, clause, value):
    source = f'"Q:[X: callee]" where {clause}'
    assert holes(source, scripted("Q:12ab.cd"), callee=lmmagic.query(callee)) == {"X": value}


def test_none_is_returned_as_none():
    source = '@lmql.query\ndef nothing():\n    """return None"""\nargmax "[X: nothing]"'
    assert holes(source, scripted("")) == {"X": None}


def test_a_callees_own_decoder_is_ignored_with_a_warning():
    callee = lmmagic.query('beam(n=3)\n"[A]"\nfrom "no/such-model"')
    with pytest.warns(UserWarning, match="caller's model"):
        assert holes('"Q:[X: callee]"', scripted("Q:a"), callee=callee) == {"X": "a"}


def test_a_beam_forks_inside_a_nested_query():
    pair = lmmagic.query('"[A][B]" where A in ["a", "b"] and B in ["a", "b"]\nreturn B + A')
    results = lmmagic.run('beam(n=4)\n"[X: pair]"', model=noisy(0, alphabet="ab"), pair=pair)
    assert sorted(result.variables["X"] for result in results) == ["aa", "ab", "ba", "bb"]


def test_endless_nesting_is_refused():
    @lmql.query
    def again():
        """ "[X: again]" """

    with pytest.raises(lmmagic.LMMagicError, match="nested more than"):
        again(model=scripted(""))


def test_a_method_can_be_nested():
    class Agent:
        word = "hi"

        @lmql.query
        def inner(self):
            """return self.word"""

        @lmql.query
        def outer(self):
            """ "[X: self.inner]" """

    assert Agent().outer(model=scripted("")).variables == {"X": "hi"}


def test_decorators_run_right_to_left_after_constraints():
    def pair(value, text, state):
        return [value, state.prompt], f"<{text}>"

    def suffix(ending):
        return lambda value: value + ending

    source = """"Q:[@pair @ignore @str.upper @suffix('x') X]" where STOPS_BEFORE(X, ".")"""
    result = lmmagic.run(
        source, model=scripted("Q:a.b"), pair=pair, suffix=suffix, ignore=lambda v: None
    )
    assert (result.prompt, result.variables) == ("Q:<AX>", {"X": ["AX", "Q:"]})


def test_pre_and_streaming_decorators():
    seen = []
    cached = lmql.decorators.pre(lambda variable: "given" if variable.name == "A" else variable)
    watch = lmql.decorators.streaming(lambda text, state: seen.append(text))
    source = '"[@cached A] Q:[@cached @watch B]" where len(A) < 2'
    found = holes(source, scripted("Q:ab"), cached=cached, watch=watch)
    assert found == {"A": "given", "B": "ab"}
    assert list(dict.fromkeys(seen)) == ["", "a", "ab"]


def test_a_decorator_class():
    class Shout(lmql.decorators.LMQLDecorator):
        def post(self, variable_value, prompt_value, context):
            return variable_value.upper()

    assert holes('"Q:[@Shout() X]"', scripted("Q:a"), Shout=Shout) == {"X": "A"}


def test_context():
    source = """
"Q:[A]" where len(A) == 1
scores = context.score(["b", "z"])
return context.prompt, context.get_var("A"), context.get_all_vars(), scores.argmax(), context.num_calls
"""
    assert lmmagic.run(source, model=scripted("Q:ab")) == ("Q:a", "a", {"A": "a"}, "b", 3)


@LMQLOp("no_double")
class NoDouble(Node):
    def forward(self, x, **kwargs):
        return all(a != b for a, b in zip(x, x[1:], strict=False))

    def final(self, states, operands=None, result=None, **kwargs):
        return "var" if result else "fin"


def test_a_custom_operator_rejects_tokens_as_soon_as_it_is_final():
    result = lmmagic.run('"Q:[X]" where no_double(X) and len(X) == 3', model=scripted("Q:abb"))
    assert result.variables["X"][:2] == "ab" and result.variables["X"][2] != "b"
    assert result.holes[0].notes == ()


def test_a_custom_operators_follow_map_is_a_mask():
    @LMQLOp("b_after_a")
    class BAfterA(NoDouble):
        def forward(self, x, **kwargs):
            return "a" not in x.replace("ab", "").removesuffix("a")

        def follow(self, x, **kwargs):
            after_a = x.removesuffix(NextToken).endswith("a")
            return fmap((tset("b"), True), ("*", False)) if after_a else True

        def postprocess_var(self, name):
            return True

        def postprocess(self, operands, value):
            return value.upper()

    result = lmmagic.run('"Q:[X]" where b_after_a(X) and len(X) == 2', model=scripted("Q:ac"))
    step = result.holes[0].steps[1]
    assert (result.variables["X"], step.allowed) == ("AB", 1)
    assert step.alternatives[0].removed_by == "b_after_a(X)"
