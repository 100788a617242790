"""`bootstrap(gold=...)`: nearest examples, calibration, and their files."""

import re
from typing import Literal

import dspy
import pandas as pd
import pydantic
import pytest

import lmmagic
from tests.support import SAVED
from tests.support.toys import replier

SOURCE = '"{:user}Which animal?\\nText: {text}{:assistant}[Y]" where Y in ["cat", "dog"]'
ROWS = pd.DataFrame(
    [
        *(
            (f"it {sound} {when}", "cat")
            for sound in ("purrs", "miaows")
            for when in ("a lot", "now")
        ),
        *(
            (f"it {sound} {when}", "Dog")
            for sound in ("barks", "growls")
            for when in ("a lot", "now")
        ),
    ],
    columns=["text", "animal"],
)
GOLD = {"Y": "animal"}


def imitator():
    """It repeats its last reply, and with none to repeat it says "cat"."""

    def wishes(request):
        return re.findall(r"\(\(assistant\)\):(.*)", request)[-1:] or ["Label: cat", "cat"]

    return replier(wishes)


def learnt(source=SOURCE, rows=ROWS, gold=GOLD, model=None, **options):
    query = lmmagic.query(source, model=model or imitator())
    return lmmagic.bootstrap(query, rows, gold=gold, **options)


@pytest.mark.parametrize(
    "source", [SOURCE, SOURCE.replace("where", "distribution"), f"beam(n=2)\n{SOURCE}"]
)
def test_rows_that_the_model_gets_wrong_teach_it(source):
    result = learnt(source, max_demos=2)(text="it barks")
    result = result[0] if isinstance(result, list) else result
    assert result.Y == "dog"
    assert result.prompt.count("Which animal?") == 1
    assert re.findall(r"Text: it (\w+)", result.prompt) == ["barks"] * 3


def test_a_plain_completion_gets_plain_examples():
    better = learnt('"Animals\\nText: {text}\\nAnimal:[Y]" where len(Y) < 5', max_demos=1)
    assert better(text="it growls now!").prompt.startswith(
        "Animals\nText: it growls now\nAnimal: Dog\n\nText: it growls now!\nAnimal:"
    )


def test_calibration_overrules_a_model_that_never_learns():
    better = learnt(model=replier(lambda request: {"cat": 0.9, "dog": 0.1}))
    assert [better(text=text).Y for text in ("it barks", "it purrs")] == ["dog", "cat"]


def test_examples_that_do_not_fit_are_left_out():
    better = learnt()
    assert 1 < better(text="it barks", max_len=190).prompt.count("Text:") < 5


def test_a_label_that_the_hole_refuses_is_named_and_loses_no_other():
    rows = pd.concat([ROWS, pd.DataFrame({"text": ["blub", "?"], "animal": ["fish", None]})])
    with pytest.warns(RuntimeWarning, match="1 of 10 rows.*'fish'"):
        better = learnt(rows=rows)
    assert [example.kept for example in better.compilation.examples] == [True] * 8 + [False] * 2
    with pytest.raises(lmmagic.OptionError, match="No row can be an example"):
        learnt(rows=rows[-2:])


def test_a_record_is_gathered_from_columns_as_pandas_reads_them():
    class Pet(pydantic.BaseModel):
        tag: str
        age: int | None = None

    rows = pd.DataFrame({"text": ["7, aged 4", "9"], "tag": [7, 9], "age": [4, None]})
    source = lmmagic.parse('"{:user}{text}{:assistant}[Y: Pet]"')
    query = lmmagic.Query(source, {"Pet": Pet}, {"model": imitator()})
    prompt = lmmagic.bootstrap(query, rows, gold={"Y.tag": "tag", "Y.age": "age"})(text="9").prompt
    assert '{"tag": "7", "age": 4}' in prompt and '{"tag": "9"}' in prompt


def test_labelled_records_decide_a_key_that_the_model_cannot():
    keys = ("origin", "target")
    trip = pydantic.create_model("Trip", **dict.fromkeys(keys, (str | None, None)))
    toy = replier(lambda _: {"{}": 1} | {f'{{"{key}": "Nice"}}': 1e-4 for key in keys})
    rows = [
        {"text": f"{word} {city}", "trip": {key: city}}
        for word, key in zip(("from", "to"), keys, strict=True)
        for city in ("Oslo", "Bern", "Lima")
    ]
    source = lmmagic.parse('"{:user}{text}{:assistant}[Y: Trip]"')
    query = lmmagic.Query(source, {"Trip": trip}, {"model": toy})
    better = lmmagic.bootstrap(query, rows, gold={"Y": "trip"})
    assert trip(origin="Nice") == better(text="from Nice").Y
    assert trip(target="Nice") == better(text="to Nice").Y


def test_among_many_rows_the_nearest_are_those_that_mean_the_same(tmp_path):
    texts = [f"page {number} of the book" for number in range(19)] + ["the puppy barked"]
    rows = pd.DataFrame({"text": texts, "animal": ["cat"] * 19 + ["dog"]})
    better, by_spelling = (
        learnt(rows=rows, max_demos=1),
        learnt(rows=rows, max_demos=1, embedder=None),
    )
    better.save(tmp_path / "better.json")
    loaded = lmmagic.query(SOURCE, model=imitator()).load(tmp_path / "better.json")
    shown = ["puppy" in one(text="woof of a dog").prompt for one in (better, loaded, by_spelling)]
    assert shown == [True, True, False]


def test_an_embedder_that_cannot_be_loaded_is_named_at_once(tmp_path):
    with pytest.raises(lmmagic.ModelError, match=r"embedder=None"):
        learnt(rows=pd.concat([ROWS] * 3), embedder=str(tmp_path))


def test_examples_give_way_where_working_it_out_does_better():
    def wishes(request):
        total = sum(map(int, re.findall(r"\d+", request.rpartition("((user))")[2])))
        return (
            ["0"]
            if "((assistant))" in request
            else ["So", f"So\n\nAnswer (the value alone): {total}"]
        )

    rows = [{"text": f"{n} and 1", "total": n + 1} for n in range(3)]
    better = learnt('"{:user}{text}{:assistant}[Y: int]"', rows, {"Y": "total"}, replier(wishes))
    assert better(text="20 and 22").Y == 42


def test_it_saves_and_loads(tmp_path):
    better = learnt()
    better.save(tmp_path / "better.json")
    for path in tmp_path / "better.json", SAVED / "query-v2.json":
        loaded = lmmagic.query(SOURCE, model=imitator()).load(path)
        assert loaded.examples.runs == better.examples.runs
        assert loaded(text="it growls").Y == "dog"
    assert lmmagic.query(SOURCE).load(tmp_path / "better.json").examples == better.examples


def test_a_dspy_module_is_shown_the_nearest_rows(tmp_path):
    class Animal(dspy.Signature):
        text: str = dspy.InputField()
        kind: Literal["cat", "Dog"] = dspy.OutputField()

    lm = lmmagic.dspy.LM(imitator())
    with dspy.context(lm=lm, adapter=lmmagic.dspy.Adapter()):
        assert dspy.Predict(Animal)(text="it barks").kind == "cat"
        better = lmmagic.bootstrap(dspy.Predict(Animal), ROWS, gold={"kind": "animal"}, max_demos=2)
        assert better(text="it barks").kind == "Dog"
    assert lm.engine.model.prompts[-1].count("Text:") == 3
