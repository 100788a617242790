"""Assertions and DSPy under threads that switch as often as Python lets them."""

import queue
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import dspy
import pytest

import lmmagic
from lmmagic import Assert
from lmmagic.dspy import LM, Adapter, Module, QueryModule
from tests.support.toys import Toy, scripted

WORDS = [f"w{letter}" for letter in "abcdefgh"]


@pytest.fixture(autouse=True)
def restless():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with dspy.context(lm=LM(scripted("Reply: one two")), adapter=Adapter()):
        yield
    sys.setswitchinterval(interval)


def in_threads(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        futures = [pool.submit(copy_context().run, function, item) for item in items]
    return [future.result() for future in futures]


def mentions(text, word):
    return word in text


class Replier(Module):
    def __init__(self):
        super().__init__()
        self.say = dspy.Predict("word -> reply", max_tokens=12)

    def forward(self, word):
        output = self.say(word=word)
        Assert(mentions(output.reply, word), "Say it.")
        return output


def test_parsing_leaves_the_warning_filters_as_they_were():
    filters = list(warnings.filters)
    in_threads(lambda word: [lmmagic.parse(f'"{word}[X]"\n' * 5) for _ in range(10)], WORDS)
    assert warnings.filters == filters


def test_each_row_of_an_evaluation_gets_its_own_repair():
    rows = lmmagic.evaluate(Replier(), [{"word": word} for word in WORDS]).inputs
    found = [(row.status, row.inputs["word"] in row.outputs["reply"]) for row in rows]
    assert found == [("repaired", True)] * len(WORDS)


def test_modules_in_threads_that_inherit_a_retrier_retry_apart():
    class Fan(Module):
        def forward(self):
            return in_threads(lambda word: Replier()(word=word).reply, WORDS)

    assert all(map(mentions, Fan()(), WORDS))


def test_no_call_from_a_thread_is_lost():
    class Fan(Module):
        def forward(self):
            in_threads(lambda word: ask(word=word), WORDS)
            return dspy.Prediction()

    ask = QueryModule(lmmagic.query('"{word}[X]" where X == word'))
    (attempt,) = Fan()().attempts
    assert sorted(hole.value for hole in attempt.holes) == WORDS


def test_an_evaluation_that_fails_stops_its_other_rows():
    decoding, may_go_on, ended = threading.Event(), threading.Event(), queue.Queue()

    def prefer(text):
        decoding.set()
        may_go_on.wait(60)
        return {"a": 9}

    class Faulty(Replier):
        def forward(self, word):
            if word == "bug":
                decoding.wait(60)
                raise ZeroDivisionError
            try:
                self.say(word=word)
            finally:
                ended.put(sys.exception())

    with pytest.raises(ZeroDivisionError):
        lmmagic.bootstrap(Faulty(), [{"word": "bug"}, {"word": "long"}], teacher=Toy(prefer))
    may_go_on.set()
    assert isinstance(ended.get(timeout=60), KeyboardInterrupt)
