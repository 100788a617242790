"""Checks that raise."""

import json
import sqlite3
import sys

import dspy
import pytest

import lmmagic
from lmmagic import Assert, AssertionFailed, succeeds
from lmmagic.dspy import LM, Adapter, Module
from tests.support.toys import replier, scripted


@pytest.fixture
def execute():
    db = sqlite3.connect(":memory:")
    db.execute("CREATE TABLE t AS SELECT 7 AS age")

    def execute(sql):
        execute.seen.append(sql)
        return db.execute(sql).fetchall()

    execute.seen = []
    yield execute
    db.close()


def learner(cue):
    """Knows the column's name once it has read the database's error."""
    told = "no such column: x"
    return scripted(lambda prompt: f"{cue}SELECT {'age' if told in prompt else 'x'} FROM t")


@pytest.mark.parametrize("repair", ["guided", "feedback"])
@pytest.mark.parametrize(
    "check",
    [
        "assert (ran := lmmagic.succeeds(execute, SQL))",
        "assert (ran := lmmagic.succeeds(lambda sql: execute(sql), SQL)), 'It must run.'",
        "assert SQL and (ran := lmmagic.succeeds(execute, SQL.strip()))",
        "ran = lmmagic.succeeds(execute, SQL)\nassert ran",
    ],
)
def test_the_error_is_the_feedback_and_each_value_runs_once(execute, check, repair):
    source = f'"Q:[SQL]"\n{check}\nreturn ran.value'
    value = lmmagic.run(source, model=learner("Q:"), retries=2, repair=repair, execute=execute)
    assert value == [(7,)]
    assert execute.seen == ["SELECT x FROM t", "SELECT age FROM t"]


def test_in_a_module_a_later_retry_does_not_run_it_again(execute):
    class Asker(Module):
        def __init__(self):
            super().__init__()
            self.write, self.name = dspy.Predict("q -> sql"), dspy.Predict("q -> name")

        def forward(self, q):
            sql = self.write(q=q).sql
            Assert(succeeds(lambda text: execute(text), sql))
            Assert(len(self.name(q=q, config={"max_tokens": 2}).name) > 0)
            named = self.name(q=q, config={"max_tokens": 2})
            Assert(named.name == "z")
            return sql

    with dspy.context(lm=LM(learner("Sql: ")), adapter=Adapter()):
        assert Asker()(q="?") == "SELECT age FROM t"
    assert execute.seen == ["SELECT x FROM t", "SELECT age FROM t"]


def test_the_same_value_runs_again_in_a_later_turn_or_for_another_function():
    source = """
for _ in range(2):
    "[A]" where A == "a"
    for log in logs:
        assert lmmagic.succeeds(lambda a: log.append(a), A)
"""
    logs = [], []
    lmmagic.run(source, model=scripted(""), retries=1, logs=logs)
    assert logs == (["a", "a"], ["a", "a"])


@pytest.mark.parametrize(("function", "text"), [(int, "ValueError: inv"), (sys.exit, "SystemExit")])
def test_the_last_error_is_in_the_message(function, text):
    source = '"[A]" where A in ["a", "b"]\nassert lmmagic.succeeds(f, A), "Digits."'
    with pytest.raises(AssertionFailed, match=f"Digits. It fails with {text}"):
        lmmagic.run(source, model=scripted(""), retries=2, f=function)


def test_a_json_parser_is_read_as_a_mask():
    source = '"J:[J]"\nassert lmmagic.succeeds(json.loads, J)'
    toy = scripted("J:no", '["a"]', '{"a": "b"}')
    assert json.loads(lmmagic.run(source, model=toy, retries=1, json=json).J)


def test_it_is_true_whatever_the_function_returns():
    assert succeeds(int, "0") and succeeds(int, "0").value == 0
    assert isinstance(succeeds(int, "a").error, ValueError)
    with pytest.raises(lmmagic.OptionError, match="calls the function itself"):
        succeeds(int("3"), "3")


@pytest.mark.parametrize(
    "reply",
    [
        "```sql\nSELECT age FROM t\n```",
        "To get it, run:\n\n```\nSELECT age FROM t\n```\n\nThat is all.",
        "Sure, here it is:\n\nSELECT age FROM t",
    ],
)
def test_a_retry_takes_the_code_out_of_a_reply_that_wraps_it(execute, reply):
    source = '"{:user}Q{:assistant}[SQL]"\nassert lmmagic.succeeds(execute, SQL)'
    result = lmmagic.run(source, model=replier(lambda _: [reply]), retries=1, execute=execute)
    assert execute.seen == [reply, result.SQL] == [reply, "SELECT age FROM t"]
