"""What each operator does to a model whose wishes are known."""

import itertools
import re
import time

import pytest

import lmmagic
from lmmagic import ConstraintError
from lmmagic.constraints.matcher import Matcher
from tests.support.toys import Toy, holes, noisy, scripted


def value(clause, wanted, pieces=(), **inputs):
    toy = scripted(f"Q:{wanted}", pieces=pieces)
    return holes(f'"Q:[X]" where {clause}', toy, **inputs)["X"]


WORDS = [" one", " two", " three", " four", " five"]


@pytest.mark.parametrize(
    ("clause", "wanted", "expected"),
    [
        ('STOPS_AT(X, ".")', " a. b.", " a."),
        ('STOPS_AT(X, "never")', " a. b.", " a. b."),
        ('STOPS_AT(X, "wo t")', " one two three", " one two t"),
        ('STOPS_BEFORE(X, ["!", "hre"])', " one three!", " one t"),
        ('STOPS_BEFORE(X, " ")', " one", ""),
        ('stops_at(X, "o") and len(words(X)) < 9', " two", " two"),
        ('len(X) > 99 or STOPS_AT(X, ".")', " a. b.", " a."),
        ('X == " one" or STOPS_AT(X, ".")', " one", " one"),
        ('X == " one" or STOPS_BEFORE(X, [";", "."])', " two. three", " two"),
        ('len(TOKENS(X)) < 3 or STOPS_AT(X, ".")', " one two three.", " one two"),
        ('len(WORDS(X)) < 3 or STOPS_BEFORE(X, ".")', " one. two three", " one"),
        ('len(TOKENS(X)) > 5 or STOPS_BEFORE(X, ".")', " one. two", " one"),
        ('STOPS_AT(X, "!") or STOPS_AT(X, ".")', " one two", " one two"),
        ('1 > 2 or STOPS_AT(X, ".")', " one two", " one two"),
        ("X == 'ab;' and STOPS_BEFORE(X, ';')", "ab;c", "ab"),
        ("X == 'ab);' and STOPS_BEFORE(X, [')', ';'])", "ab);c", "ab"),
        ("REGEX(X, '[a-z]+;') and STOPS_BEFORE(X, ';')", "ab;c", "ab"),
        ("REGEX(X, '[a-z]+') and STOPS_BEFORE(X, '--')", "ab--c", "ab"),
        ('len(X) > 2 and STOPS_BEFORE(X, ".")', "ab.cd.e", "ab.cd"),
        ('len(TOKENS(X)) > 1 and STOPS_BEFORE(X, ".")', " one. two. three", " one. two"),
        ('STOPS_AT(X, ".") and X.count(".") == 2', "a. b. c.", "a. b."),
        ('STOPS_AT(X, ".") and "two" in X', " one. two. three.", " one. two."),
        ("X.isdigit() and int(X) > 5", "71", 71),
        ('INT(X) and "0" not in X', "12 ", 12),
        ('X in [" one", " one two"]', " one two three", " one two"),
        ('X in [" one", " one two"]', " one, and", " one"),
        ("len(TOKENS(X)) < 3", " one two three", " one two"),
        ("len(TOKENS(X)) == 0", " one", ""),
        ("len(TOKENS(X)) < 2 or X == ' one two three'", " one two three four", " one two three"),
        ("len(X) <= 10", " one two three", " one two"),
        ("len(X) + 2 <= 10", " one two three", " one two"),
        ("len(WORDS(X)) < 3", " one two, three", " one two,"),
        ("len(X.split()) in range(1, 3)", " one two three", " one two"),
        ("len(SENTENCES(X)) <= 2", " a. b! c. d.", " a. b! c."),
        ("INT(X)", " 42nd", 42),
        ("int(X)", "-7 apples", -7),
        ("INT(X)", "0", 0),
        ("INT(X) or X == 'none'", "none", "none"),
        (r"REGEX(X, r' \d+')", " 12 apples", " 12"),
        (r"REGEX(X, r' (\w+) \1')", " one two", " one one"),
        (r"REGEX(X, r'(?!b)[a-b]c')", "bc", "ac"),
        ('STARTS_WITH(X, [" two", " zz"])', " two three", " two three"),
        ("X.isdigit()", "12,3", "12"),
        ('X.strip().lower() in ["yes", "no"]', " Yes, it is", " Yes"),
        ("ESCAPED(X)", 'a\n"b"\t', 'a\\n"b"\\t'),
    ],
)
def test_operators(clause, wanted, expected):
    assert value(clause, wanted, WORDS) == expected


@pytest.mark.parametrize("stop", ["STOPS_AT", "STOPS_BEFORE"])
@pytest.mark.parametrize(
    "other", ['X in ["a", "bb"]', "len(X) > 3", "len(X) < 3", "X.count('a') == 2"]
)
def test_a_value_meets_the_condition_or_ends_at_the_stop_beside_it(stop, other):
    source = f'sample(n=12, seed=0)\n"[X]" where {other} or {stop}(X, ".")'
    for result in lmmagic.run(source, model=noisy(0, alphabet="ab.")):
        assert eval(other, {"X": result.X}) or result.holes[0].ended == "stop"
        assert type(result.X) is type(result.holes[0].text) is str


@pytest.mark.parametrize("order", list(itertools.permutations(";)!")))
def test_the_earliest_stop_in_a_token_decides(order):
    clause = " and ".join(f"STOPS_BEFORE(X, {stop!r})" for stop in order)
    assert value(clause, "Rex); more", ["Rex", ");"]) == "Rex"


def test_a_stop_may_be_overshot_within_its_token():
    assert value('STOPS_AT(X, ".") and len(X) <= 3 and ")" not in X', "ab.) c", [".)"]) == "ab."


def test_a_stop_that_is_passed_over_says_why():
    source = '"Q:[S]" where len(S) > 5 and STOPS_AT(S, ".")'
    result = lmmagic.run(source, model=scripted("Q:Hi. Go home. Bye."))
    assert result.variables["S"] == "Hi. Go home."
    assert "len(S) &gt; 5 was still false" in result.to_html()


def test_masks_go_on_after_a_stop_is_passed_over():
    clause = 'len(TOKENS(X)) > 3 and STOPS_AT(X, ".") and "e" not in X'
    assert re.fullmatch(r"a\.b[^e]+", value(clause, "a.bee."))


def test_a_stop_is_not_begun_before_it_is_armed_when_clauses_are_masked_apart(monkeypatch):
    original = Matcher._compile

    def apart(matcher):
        matcher._separate = True
        return original(matcher)

    monkeypatch.setattr(Matcher, "_compile", apart)
    clause = '"-" not in X and 3 < len(X) < 7 and STOPS_BEFORE(X, "--")'
    result = lmmagic.run(f'"Q:[X]" where {clause}', model=scripted("Q:ab--cdef"))
    assert "-" not in result.variables["X"] and result.holes[0].notes == ()


def test_a_lower_bound_bans_the_end():
    result = lmmagic.run('"Q:[X]" where len(TOKENS(X)) > 5', model=scripted("Q:ab", "\0"))
    assert result.holes[0].tokens >= 6


def test_a_banned_phrase_is_masked_and_is_no_regex():
    assert value('not "a.*" in X', "abc a.") == "abc a."
    assert "a.*" not in value('not "a.*" in X and len(X) < 9', "a.*b")


def test_any_and_all_become_masks():
    clause = "all(w not in X for w in banned) and len(X) < 9"
    result = lmmagic.run(f'"Q:[X]" where {clause}', model=scripted("Q:abcd"), banned=["c", "d"])
    assert result.variables["X"].startswith("ab") and not result.holes[0].notes
    assert not {"c", "d"} & set(result.variables["X"])


def test_a_hole_can_quote_a_passage():
    assert value("X in passage", " two five", WORDS, passage="one two three") == " two"


def test_the_prompt_after_int_escaped_and_erase():
    def prompt(lead, clause, wanted):
        return lmmagic.run(f'"{lead}[X]!" where {clause}', model=scripted(lead + wanted)).prompt

    assert prompt("N:", "INT(X)", " 42") == "N:42!"
    assert prompt("It is", "INT(X)", " 42") == "It is 42!"
    assert prompt("N:", "ESCAPED(X)", "a\nb") == "N:a\\nb!"
    assert prompt("N:", "ERASE(X)", "secret") == "N:!"
    assert value("ERASE(X)", "secret") == "secret"


def test_conditions_over_earlier_holes_and_variables():
    source = """
    limit = 3
    "Q:[A: int],[B: int],[C]" where B > A and len(C) == len(TOKENS(A)) + limit
    where INT(A) and len(A) < 3 and B < 50
    """
    found = holes(source, scripted("Q:41,7,abcdefgh"))
    assert found["A"] == 41 and 41 < found["B"] < 50 and len(found["C"]) == 5


def test_a_global_where_binds_each_turn_of_a_loop_afresh():
    source = """
    seen = []
    for _ in range(3):
        "[X][SEP]"
        seen.append(X)
    return seen
    where X in ["a", "b", "c"] and X not in seen and SEP == ","
    """
    assert sorted(lmmagic.run(source, model=scripted("a,a,a,"))) == ["a", "b", "c"]


def test_a_hole_that_is_not_reached_yet_passes():
    source = '"[A][B]" where (A == "a" or B == "b") and len(A) == 1 and len(B) == 1'
    assert holes(source, scripted("xy")) == {"A": "x", "B": "b"}


def test_a_regex_that_is_unfinished_at_the_budget_names_its_hole():
    with pytest.raises(ConstraintError, match=r"\[S\] was unfinished after its 4 tokens"):
        source = 'argmax(max_len=10) "Story:[S]" where REGEX(S, "a+!")'
        lmmagic.run(source, model=Toy(lambda text: {"a": 9}))


def test_a_regex_that_python_would_backtrack_on_for_ever():
    with pytest.raises(ConstraintError, match="unfinished"):
        lmmagic.run('"[X]" where REGEX(X, "(a+ ?)+!")', model=Toy(lambda text: {"a": 9}))


def test_a_regex_is_finished_within_a_token_bound():
    clause = 'REGEX(X, "a+!") and len(TOKENS(X)) < 9'
    assert re.fullmatch("a{4,7}!", holes(f'"[X]" where {clause}', Toy(lambda t: {"a": 9}))["X"])


def test_a_cut_never_leaves_half_a_character():
    clause = "len(TOKENS(X)) < 6 and REGEX(X, '🦉+')"
    assert holes(f'"[X]" where {clause}', Toy(lambda text: {"🦉": 9}))["X"] == "🦉"


@pytest.mark.parametrize(
    ("clause", "words"),
    [
        (
            'X in ["oak"] and "z" not in X and len(X) > 9',
            ["No value of [X]", "X in ['oak']", "> 9"],
        ),
        ("X in []", ["No value of [X]"]),
        ("len(TOKENS(X)) < 0", ["No value of [X]"]),
        ('X == "long" and len(TOKENS(X)) < 3', ["[X]", "X == 'long'"]),
        ("len(X) < 3 and X[::-1] == X + 'a'", ["got no valid value", "X[::-1]"]),
        ('not STOPS_AT(X, ".")', ["under `not`"]),
        ('STOPS_AT(X, "")', ["is empty"]),
        ("STOPS_AT(X, 3)", ["a string or a list"]),
        ("len(X) > 900_000", ["20,000 long at most"]),
        ("REGEX(X, 'a{100000}')", ["20,000 long at most"]),
        ("X > 3", ["[X: int]"]),
        ("X in [1, 2]", ["[X: int]"]),
        ("INT(X) and ERASE(X)", ["both int and ERASE"]),
    ],
)
def test_an_impossible_constraint_is_an_error(clause, words):
    with pytest.raises(ConstraintError) as raised:
        value(clause, "oak")
    assert all(word in str(raised.value) for word in words)
    assert "'z'" not in raised.value.message
    assert raised.value.location.line == 1


def test_a_where_that_an_earlier_hole_breaks_is_an_error():
    with pytest.raises(ConstraintError, match="is false"):
        lmmagic.run('"Q:[A]"\n"." where len(A) < 2', model=scripted("Q:abc"))
    with pytest.raises(ConstraintError, match="A == 'yes'"):
        lmmagic.run('"Q:[A]"\n"[B]" where A == "yes" and B == "b"', model=scripted("Q:no"))


def test_an_earlier_hole_is_judged_as_its_decorator_left_it():
    source = '"Q:[@str.strip A]" where A == " a"\n"[B]" where A == "a" and B == "b"'
    assert holes(source, scripted("")) == {"A": "a", "B": "b"}


@pytest.mark.parametrize(
    "clause",
    [
        'REGEX(X, r"([a-z ]{1,80};){1,12}")',
        'len(X) < 5000 and 300 <= len(WORDS(X)) < 400 and "hello" in X and STOPS_AT(X, ".")',
        "X in options",
    ],
)
def test_large_constraints_start_at_once(small, clause):
    class Started(BaseException):
        pass

    def watch(text):
        if text:
            raise Started

    names = {"options": [f"item {n}" for n in range(20_000)], "watch": watch}
    query = lmmagic.Query(
        lmmagic.parse(f'"Go: [@lmql.decorators.streaming(watch) X]" where {clause}'), names
    )
    started = time.process_time()
    with pytest.raises(Started):
        query(model=small)
    assert time.process_time() - started < 60  # the fault that this guards against took 1,600 s


class TestPredicates:
    def test_a_valid_first_try_is_kept(self):
        assert value("X == X[::-1]", "abba") == "abba"

    def test_a_predicate_gets_text_and_is_judged_at_the_stop(self):
        seen = []
        assert (
            value('note(X) and STOPS_AT(X, ".")', "a.b.", note=lambda x: not seen.append(x)) == "a."
        )
        assert seen == ["a."] and isinstance(seen[0], str)

    def test_backtracking_goes_to_where_it_went_wrong(self):
        def fine(text):
            return "three" not in text

        found = value("fine(X)", " one two three four", WORDS, fine=fine)
        assert found.startswith(" one two") and fine(found)

    def test_backtracking_finds_a_rare_value(self):
        source = '"[X: int]" where 100 < X < 1000 and X % 37 == 0'
        assert holes(source, noisy(3, alphabet="0123456789"))["X"] % 37 == 0

    def test_text_that_makes_a_predicate_raise_is_refused(self):
        assert float(value("not float(X) < 0 and len(X) == 1", "x")) >= 0

    def test_a_bug_in_a_predicate_surfaces(self):
        with pytest.raises(AttributeError, match="lenght"):
            value("f(X) < 3", "x", f=lambda text: text.split().lenght)
        with pytest.raises(lmmagic.ConstraintError, match="X is text, and has no .lenght"):
            value("X.lenght() < 3", "x")

    def test_a_users_own_function_wins_over_a_lower_case_operator(self):
        assert value("len(words(X)) == 3", "abc", words=list) == "abc"


def test_a_required_phrase_goes_in_at_a_word_boundary(small):
    source = '"My day at the zoo:[X]" where "a tiger" in X and len(X) < 150 and STOPS_AT(X, ".")'
    assert re.search(r"\ba tiger\b", holes(source, small)["X"])


def test_a_phrase_that_the_model_writes_by_itself_changes_nothing():
    assert value('"two" in X', " one two three", WORDS) == " one two three"


def test_each_masked_favourite_has_its_probability_and_its_clause():
    toy = Toy(lambda text: {"lengthy": 5, "#": 4, "ok": 3, None: 2}, ["lengthy", "ok"], floor=-50)
    result = lmmagic.run('"[R]" where len(R) < 6 and "#" not in R and len(R) > 0', model=toy)
    step = result.holes[0].steps[0]
    reasons = [(other.text, other.removed_by) for other in step.alternatives[:4]]
    assert reasons == [
        ("lengthy", "len(R) < 6"),
        ("#", "'#' not in R"),
        ("ok", None),
        ("<end>", "len(R) > 0"),
    ]
    assert step.alternatives[0].probability == pytest.approx(0.6439, abs=1e-3)
    assert step.probability == pytest.approx(0.0871, abs=1e-3)
    assert step.masked_mass == pytest.approx(1 - 0.0871, abs=1e-3)
    assert step.allowed == 127 + 51 + 1  # ASCII without "#", UTF-8's lead bytes, and "ok"


@pytest.mark.parametrize("text", ["X", "X.strip().lower()"])
def test_many_banned_phrases_are_masked_as_one(text):
    banned = ["two", *(f"{number * 7919:x}" for number in range(1, 200))]
    clause = f"all(word not in {text} for word in banned) and len(TOKENS(X)) == 3"
    found = value(clause, " one two three", WORDS, banned=banned)
    assert found.startswith(" one") and not any(word in found for word in banned)
