"""The tool for exercises, and the lessons' checks on several right and several wrong answers."""

import ast
import os
import re

import nbformat
import pytest

import lmmagic
from lmmagic.notebook.exercises import NOT_YET, PASSED, must_fail, must_pass
from tests.support import ROOT
from tests.support.kernel_driver import Kernel

SOLUTION = re.compile(r"```python\n(.*)\n```", re.DOTALL)
DRINK = '"A cup of [DRINK]" where '
HOURS = "([01][0-9]|2[0-3]):[0-5][0-9]"
FIT = "option.startswith(text + token)"
ANY_HOLE = "any(hole.steps[0].masked_mass > 0.9 for hole in result.holes)"
KEPT = "p / sum(kept.values())"
FILMS = 'store.search(query, k=2, filters={"kind": "film"})'
WORDS = 're.findall(r"\\w+", prediction.answer.lower())'
FOUND = "sum(title in titles for title in needed)"

# For each lesson and exercise: a part of the solution, right texts for it, and wrong ones.
# fmt: off
ANSWERS = {
    (1, "order"): [
        ("DRINK in drinks", ['DRINK in ["cocoa", "tea", "coffee"]', 'REGEX(DRINK, "tea|coffee|cocoa")'],
         ['DRINK in drinks + ["hot chocolate"]', 'DRINK in drinks + ["milk"]', 'DRINK == "tea"',
          'REGEX(DRINK, "teas?|coffee|cocoa")', 'DRINK in " ".join(drinks)', "DRINK in drinkz"]),
    ],
    (2, "headline"): [
        (" and len(HEADLINE) <= 60", [" and len(HEADLINE) < 61", " and 0 < len(HEADLINE) <= 60"],
         ["", " and len(HEADLINE) <= 61", " and len(HEADLINE) <= 20", " and len(WORDS(HEADLINE)) <= 11"]),
        ('STOPS_BEFORE(HEADLINE, "\\n")', ['"\\n" not in HEADLINE'], ['STOPS_AT(HEADLINE, "\\n")', 'STOPS_BEFORE(HEADLINE, ".")']),
    ],
    (2, "opening"): [
        (HOURS, ["(0[0-9]|1[0-9]|2[0-3]):[0-5][0-9]", r"([01]\\d|2[0-3]):[0-5]\\d"],
         ["[0-1][0-9]:[0-5][0-9]", "[0-2][0-9]:[0-5][0-9]", "[0-2][0-3]:[0-5][0-9]", "([01]?[0-9]|2[0-3]):[0-5][0-9]", "([01][0-9]|2[0-3]):[0-6][0-9]"]),
    ],
    (2, "rank"): [
        ("ANIMAL in animals and ANIMAL not in ranking", ["ANIMAL in [a for a in animals if a not in ranking]", "ANIMAL in set(animals) - set(ranking)"],
         ["ANIMAL not in ranking", "ANIMAL in animals and ANIMAL not in ranking[-1:]", "ANIMAL == animals[place - 1]"]),
    ],
    (3, "mask"): [
        (FIT, ["option[: len(text + token)] == text + token", "option.find(text + token) == 0"],
         ["option.startswith(token)", "text + token in option", "option == text + token", "(text + token).startswith(option)"]),
    ],
    (3, "apply_mask"): [(KEPT, ["p * (1 / sum(kept.values()))", "p / sum(probabilities[t] for t in allowed)"], ["p", "p / 0.4", "1 / len(kept)"])],
    (3, "was_forced"): [
        (ANY_HOLE, ["max(h.steps[0].masked_mass for h in result.holes) > 0.9", "any(h.steps[0].masked_mass >= 0.9 for h in result.holes)"],
         [ANY_HOLE.replace("any", "all"), ANY_HOLE.replace("0.9", "0.5"), "result.holes[-1].steps[0].masked_mass > 0.9",
          "any(s.masked_mass > 0.9 for h in result.holes for s in h.steps)"]),
    ],
    (4, "boat"): [("sample(n=5, temperature=0.9)", ["sample(n=5)", "sample(temperature=1.5, n=5)"], ["sample(n=4)", "beam(n=5)", "sample(n=5, temperature=0)"])],
    (4, "classify"): [
        ("distribution TOPIC in topics", ["distribution TOPIC in topics[::-1]", 'distribution TOPIC in [" login", " payment", " delivery"]'],
         ["where TOPIC in topics", "distribution TOPIC in topics[:2]", 'distribution TOPIC in ["a", "b", "c"]']),
    ],
    (4, "decide"): [
        ("max(shares, key=lambda pair: pair[1])", ["sorted(shares, key=lambda pair: pair[1])[-1]", "min(shares, key=lambda pair: -pair[1])"], ["max(shares)", "shares[-1]", "shares[0]"]),
        (">= least", [], ["> least", ">= 0.8"]),
    ],
    (5, "booking"): [
        ("1 <= GUESTS <= 12", ["0 < GUESTS < 13", "GUESTS in range(1, 13)"],
         ["0 <= GUESTS <= 12", "1 <= GUESTS < 12", "GUESTS <= 12", "GUESTS >= 1", "GUESTS in [*range(1, 13), 14]"]),
        ("[OUTSIDE: bool]", [], ["[OUTSIDE]", "[OUTSIDE: int]"]),
    ],
    (5, "Trip"): [
        ('Literal["train", "bus", "ferry"]', ['Literal["bus", "ferry", "train"]', 'Literal["train", "bus", "ferry"] = "bus"'], ["str", 'Literal["train", "bus"]', 'list["train", "bus", "ferry"]']),
        ("city: str", ["city: Annotated[str, Span]"], ["city: int"]),
        ("nights: int", [], ["nights: str"]),
    ],
    (5, "changes"): [
        ("old != right and new == right", ["old != new == right", "(old == right) < (new == right)"], ["new == right", "old != new", "old != right and old != new"]),
        ("old == right and new != right", ["new != old == right"], ["new != right", "old != new and new != right"]),
        ("return fixed, broke", ["return [fixed, broke]"], ["return broke, fixed", "return fixed - broke", "return max(fixed - broke, 0), max(broke - fixed, 0)"]),
    ],
    (6, "storeroom"): [
        ("ITEM in list(stock)", ["ITEM in stock", "ITEM in stock.keys()"], ['ITEM in ["hammers", "ladders", "buckets"]', 'STOPS_BEFORE(ITEM, " ")']),
        ("{stock[ITEM]}", [], ["[COUNT: int]", "3"]),
    ],
    (6, "careful_agent"): [
        ("if turn < 3", ["if turn != 3", "if len(seen) < 3"], ["if turn < 4", "if turn < 2", "if False"]),
        ('else ["Finish"]', ['else ("Finish",)'], ['else "Finish"']),
        ("TITLE in list(notes) and TITLE not in seen", ["TITLE in [t for t in notes if t not in seen]"],
         ["TITLE in list(notes)", "TITLE not in seen", "TITLE in list(notes) and TITLE not in seen[-1:]"]),
    ],
    (7, "slogan"): [
        ("assert word in SLOGAN.lower(),", ["assert word in SLOGAN,", "assert word in SLOGAN.split(),"], ['assert "ocean" in SLOGAN,', "suggest word in SLOGAN,", "assert SLOGAN in word,"]),
        (', f"Use the word {word}."', [', "It must have " + word', ', "Use the word {word}."'], ["", ', "Use the word ocean."']),
        (', "Keep it within 60 characters."', [', "Shorter, please."'], [""]),
        ("len(SLOGAN) <= 60", ["len(SLOGAN) < 61"], ["len(SLOGAN) <= 80", "len(SLOGAN.split()) <= 60"]),
    ],
    (7, "sign"): [
        ("suggest town in SIGN", ["suggest town.lower() in SIGN.lower()", "suggest SIGN.count(town)"], ["suggest True", "assert town in SIGN"]),
        ("assert len", [], ["suggest len"]),
    ],
    (8, "Detect"): [
        ('Literal["English", "French", "German"]', ['Literal["German", "French", "English"]', 'Literal["French", "English", "German"]'], ["str", 'Literal["English", "French"]']),
        ("OutputField", [], ["InputField"]),
    ],
    (8, "is_close"): [
        (WORDS, ['re.split(r"\\W+", prediction.answer.lower())', '[w.lower() for w in re.findall(r"\\w+", prediction.answer)]'],
         ["prediction.answer.lower()", "prediction.answer.lower().split()", WORDS.replace(".lower()", "")]),
    ],
    (8, "harder"): [
        (", is_right)", [", metric=is_right)", ", lambda e, p: e['answer'] == p.answer)", ', gold={"answer": "answer"})'], [")", ", lambda e, p: True)"]),
        ("quiz, harder", [], ["quiz, train", "quiz, harder[:1]"]),
    ],
    (9, "films"): [
        (FILMS, [FILMS.replace('"film"', '["film"]'), FILMS.replace("k=2", "k=3") + "[:2]"],
         [FILMS.replace("k=2", "k=3"), FILMS.replace("query", '"film"'), '[p for p in store.search(query, k=2) if p.metadata["kind"] == "film"]']),
    ],
    (9, "quote"): [
        ("1 <= len(WORDS(ANSWER)) <= 3", ["0 < len(WORDS(ANSWER)) < 4", "1 <= len(ANSWER.split()) <= 3", "len(WORDS(ANSWER)) <= 3"], ["len(WORDS(ANSWER)) <= 4", "1 <= len(WORDS(ANSWER)) < 3", "1 <= len(WORDS(ANSWER))"]),
        (": Span(context)]\"' where ", [": lmmagic.Span(context)]\"' where "], ["]\"' where ", "]\"' where ANSWER in context and ", ": Span(question)]\"' where ", ": Span]\"' where "]),
    ],
    (9, "recall"): [
        (FOUND + " / len(needed)", ["len(titles & set(needed)) / len(needed)", "1 - len(set(needed) - titles) / len(needed)"],
         [FOUND + " / len(passages)", FOUND, FOUND + " / min(len(needed), 2)", 'sum(p.metadata["title"] in needed for p in passages) / len(needed)']),
    ],
}
# fmt: on
# Their last step is what a real model writes. The tests of the whole lessons cover that.
NEED_A_MODEL = {"describe_briefly"}


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    started = Kernel(
        env={**os.environ, "LMMAGIC_MODEL": "random"}, cwd=tmp_path_factory.mktemp("k")
    )
    yield started
    started.close()


def run(kernel, source):
    """Queries are only defined, since the random model would write at length."""
    source = re.sub(r"^(%%\w+ \w+).*", r"\1 --define", source)
    return kernel.run(source, headless=True)


def verdict(kernel, check):
    output = run(kernel, check)
    assert not output.error and not output.printed, output
    return output.shown("text/plain")


def answers_to(lesson, solution):
    name = re.search(r"(?m)^(?:%%\w+ |def |class )?(\w+)(?:\(|:| =| --|$)", solution)[1]
    if name in NEED_A_MODEL:
        return
    yield solution, PASSED
    for part, right, wrong in ANSWERS[lesson, name]:
        assert part in solution
        yield from ((solution.replace(part, text), PASSED) for text in right)
        yield from ((solution.replace(part, text), NOT_YET) for text in wrong)


@pytest.mark.parametrize(
    "lesson", [*range(1, 8), *(pytest.param(n, marks=pytest.mark.slow) for n in (8, 9))]
)
def test_each_check_tells_right_answers_from_wrong_ones(kernel, lesson):
    (path,) = (ROOT / "notebooks").glob(f"{lesson:02}-*.ipynb")
    kernel.run("%reset -f")
    mistakes, check = [], None
    for cell in nbformat.read(path, 4).cells:
        tags = cell.metadata.get("tags", [])
        if "check" in tags:
            check = cell.source
        elif "solution" in tags:
            for answer, expected in answers_to(lesson, SOLUTION.search(cell.source)[1]):
                run(kernel, answer)
                said = verdict(kernel, check)
                if not said.startswith(expected) or "Checking it raised" in said:
                    mistakes.append(f"{answer}\n{said}")
        elif cell.cell_type == "code" and "exercise" not in tags:
            run(kernel, set_up_in(cell.source))
    assert not mistakes, "\n\n".join(mistakes)


def set_up_in(source):
    """What a cell defines, without its demonstrations."""
    if source.startswith("%"):
        return "" if re.match(r"%%\w+( --|\n)", source) else source
    shows = (ast.Expr, ast.For, ast.Try)
    statements = (ast.unparse(s) for s in ast.parse(source).body if not isinstance(s, shows))
    return "\n".join(
        s
        for s in statements
        if not re.search(r"= (lmmagic.evaluate|pipeline)\(|bootstrap\(.*gold=", s)
    )


def test_a_check_leaves_no_names_and_its_verdicts_look_different(kernel):
    kernel.run("%reset -f\nfrom lmmagic.notebook.exercises import check\nkept = 1")
    solved = kernel.run("with check():\n    import os\n    kept = drink = 2\n    print('<b>')")
    failed = kernel.run("with check():\n    for n in [1]:\n        assert n > 1, 'Add a <where>.'")
    assert kernel.value("kept, {'os', 'drink', 'n'} & set(globals())") == "(1, set())"
    assert solved.shown("text/plain") == f"{PASSED}\n<b>" and "&lt;b&gt;" in solved.shown()
    assert failed.shown("text/plain") == f"{NOT_YET} Add a <where>."
    colours = [re.search(r"rgb\(.*?\)", output.shown())[0] for output in (solved, failed)]
    assert colours[0] != colours[1]
    assert "Checking it raised KeyError: 'X'" in verdict(kernel, "with check():\n    {}['X']")
    kernel.run("def first(values):\n    return [value.strip() for value in values][0]")
    assert verdict(kernel, "with check():\n    first([1])").endswith(
        "In your line `return [value.strip() for value in values][0]`"
    )
    assert "`absent` is not defined" in verdict(kernel, "with check():\n    absent")
    assert "KeyboardInterrupt" in kernel.run("with check():\n    raise KeyboardInterrupt").error


@pytest.mark.parametrize(
    "broken",
    [
        f"%%lmql order\n{DRINK}DRINK in [",
        f"%%lmql order\n{DRINK}DRINK in drinkz",
        f'%%lmql order --sed 1\n{DRINK}DRINK == "tea"',
        f'x = 1\n%%lmql order\n{DRINK}DRINK == "tea"',
        "def order(:\n    pass",
        "order = 1 / 0",
    ],
)
def test_a_check_does_not_judge_what_a_failed_cell_left(kernel, broken):
    kernel.run("from lmmagic.notebook.exercises import *")
    right, check = (
        f'%%lmql order\n{DRINK}DRINK == "tea"',
        "with check():\n    must_pass(order, DRINK='tea')",
    )
    kernel.run(right)
    assert kernel.run(broken).error
    assert f"{NOT_YET} The cell that sets `order` raised" in verdict(kernel, check)
    kernel.run(right)
    assert verdict(kernel, check) == PASSED


def test_a_failed_cell_does_not_block_a_check_that_reads_nothing_of_it(kernel):
    kernel.run("import lmmagic\nfrom lmmagic.notebook.exercises import *")
    kernel.run(f'%%lmql order\n{DRINK}DRINK == "tea"')
    assert kernel.run(f"%load_ext lmmagic\n%%lmql other\n{DRINK}DRINK in [").error
    assert verdict(kernel, "with check():\n    assert lmmagic and order().DRINK") == PASSED


def test_a_finding_in_a_loop_repeats_only_what_was_given_by_turn():
    query = lmmagic.query('for _ in range(2):\n    "[WHY] [PET]"')
    with pytest.raises(AssertionError, match=re.escape("WHY = 'so', PET = ['cat', 'cat'] is")):
        must_fail(query, WHY="so", PET=("cat", "cat"))


def test_findings_name_the_value_and_the_cause():
    log = []
    source = '"[N: int]" where N > 0\nlog.append(N)\nassert N < 9, "Too many."\nsuggest N != 7'
    source += "\n6 // (N - 3)"
    query = lmmagic.Query(lmmagic.parse(source), {"log": log}, {"model": "no/such-model"})
    assert [result.N for result in must_pass(query, N=[1, 8])] == [1, 8] and log == []
    assert must_fail(query, N=[0, 9, "x"]) == ["", "Too many.", ""]
    for test, arguments, finding in [
        (must_pass, {"N": 0}, "N = 0 should be possible, but N > 0 refuses it."),
        (must_pass, {"N": 7}, "N != 7 refuses it"),
        (must_pass, {"N": 3}, "With N = 3, the query raises ZeroDivisionError"),
        (must_pass, {"M": 1}, "The query has no hole [M]."),
        (must_pass, {"N": 1, "inputs": {"size": 1}}, "does not read the notebook’s `size`"),
        (must_fail, {"N": 7, "hint": "Ban it."}, "N = 7 is still possible. Ban it."),
        (must_fail, {"N": 9, "by": "where"}, "by an assert, where it should be by a where"),
    ]:
        with pytest.raises(AssertionError, match=re.escape(finding)):
            test(query, **arguments)
    for arguments in {}, {"N": []}, {"N": 1, "by": "mask"}:
        with pytest.raises(lmmagic.OptionError):
            must_fail(query, **arguments)
