"""`dspy.streamify`, on the in-kernel model and on other LMs behind our adapter."""

from typing import Annotated

import dspy
import pytest
from dspy.streaming import StreamListener, StreamResponse
from dspy.utils import DummyLM

from lmmagic.dspy import LM, Adapter, Asserted, Where
from tests.support.toys import scripted

SCRIPT = "((assistant)):Answer: green tea\nCups: 3"


def streamed(program, *fields, **options):
    listeners = [StreamListener(field) for field in fields]
    stream = dspy.streamify(program, stream_listeners=listeners, async_streaming=False, **options)
    *items, prediction = stream(question="Drink?")
    heard = [item for item in items if isinstance(item, StreamResponse)]
    chunks = {f: [r.chunk for r in heard if r.signature_field_name == f] for f in fields}
    return chunks or items, prediction


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("wrap", [lambda module: module, Asserted])
def test_listeners_hear_each_output_as_it_is_decoded(wrap, is_async):
    program, lm = wrap(dspy.Predict("question -> answer, cups: int")), LM(scripted(SCRIPT))
    with dspy.context(lm=lm, adapter=Adapter()):
        chunks, prediction = streamed(program, "answer", "cups", is_async_program=is_async)
    assert (prediction.answer, prediction.cups) == ("green tea", 3)
    assert {name: "".join(some) for name, some in chunks.items()} == {
        "answer": "green tea",
        "cups": "3",
    }
    assert len(chunks["answer"]) > 5 and len(lm.history) == 1


def test_text_that_decoding_takes_back_is_never_heard():
    class Picky(dspy.Signature):
        question: str = dspy.InputField()
        answer: Annotated[str, Where("len(answer) < 12 and answer[::-1][0] != 'a'")] = (
            dspy.OutputField()
        )

    with dspy.context(lm=LM(scripted(SCRIPT)), adapter=Adapter()):
        chunks, prediction = streamed(dspy.Predict(Picky), "answer")
    assert "".join(chunks["answer"]) == prediction.answer != "green tea"


@pytest.mark.parametrize("adapter", [Adapter(), dspy.XMLAdapter()])
def test_with_no_listener_the_chunks_come_raw(adapter):
    toy = scripted(SCRIPT if isinstance(adapter, Adapter) else "t)):<answer>green tea</answer>")
    with dspy.context(lm=LM(toy), adapter=adapter):
        chunks, prediction = streamed(dspy.Predict("question -> answer"))
    assert prediction.answer in "".join(c.choices[0].delta.content or "" for c in chunks)
    assert prediction.answer.startswith("green tea")


def test_listeners_hear_another_lm_through_our_adapter():
    with dspy.context(lm=DummyLM([{"answer": "black coffee"}]), adapter=Adapter()):
        chunks, prediction = streamed(dspy.Predict("question -> answer"), "answer")
    assert "".join(chunks["answer"]) == prediction.answer == "black coffee"
