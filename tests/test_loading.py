"""A saved result, program or store is data: opening it, and using it, runs none of it."""

import json
import pickle
from pathlib import Path

import dspy
import lancedb
import pyarrow
import pytest

import lmmagic
from lmmagic import LMMagicError, rag
from lmmagic.dspy import LM, Adapter, Asserted, QueryModule
from tests.support.rag_toys import hashed_words
from tests.support.toys import scripted

SOURCE = '"Say {word}\\nReply: [REPLY]" where len(REPLY) < 5\nassert REPLY, "Speak."'


@pytest.fixture
def mark(tmp_path):
    """A file that exists only if something in a saved file was run."""
    yield (path := tmp_path / "mark")
    assert not path.exists()


@pytest.fixture
def code(mark):
    """Text that would make the mark, as a placeholder or as a hole's type."""
    call = f"open({str(mark)!r}, 'w')"
    return f'{{{call}}} [X: {call}] {{{{ {call} }}}} "\n{call}\n"'


@pytest.fixture
def toy():
    with dspy.context(lm=LM(model := scripted("Reply: ok")), adapter=Adapter()):
        yield model


def fill(path, text, *keys):
    """Put the text in place of every string that the file has under one of these keys."""

    def filled(fields):
        return {k: text if k in keys and isinstance(v, str) else v for k, v in fields.items()}

    path.write_text(json.dumps(json.loads(path.read_text(), object_hook=filled)))


def test_the_sources_and_conditions_of_a_result_are_text(toy, code, tmp_path):
    lmmagic.run(SOURCE, model=toy, word="a").save(path := tmp_path / "result.json")
    fill(path, code, "prompt", "text", "source", "clause", "condition", "type", "model", "REPLY")
    result = lmmagic.load(path)
    assert code == result.REPLY == result.holes[0].clause and "open(" in result.to_html()


def test_a_demonstration_is_text(toy, code, tmp_path):
    query = lmmagic.query(SOURCE, model=toy)
    lmmagic.bootstrap(query, [{"word": "a"}]).save(path := tmp_path / "query.json")
    fill(path, code, "source")
    path.write_text(path.read_text().replace("Say ", json.dumps(code)[1:-1]))
    query.load(path)(word="b")
    assert code in toy.prompts[-1]


@pytest.mark.parametrize("is_query", [False, True], ids=["signature", "query"])
def test_a_modules_instructions_and_fields_are_text(is_query, toy, code, tmp_path):
    predictor = QueryModule(lmmagic.query(SOURCE)) if is_query else dspy.Predict("word -> reply")
    module = Asserted(predictor)
    lmmagic.bootstrap(module, [{"word": "a"}]).save(path := tmp_path / "module.json")
    fill(path, code, "instructions", "prefix", "description", "word", "reply")
    module.load(path)
    module(word="b")
    assert code in toy.prompts[-1]


def test_a_file_sets_nothing_on_a_predictor_but_what_was_learnt(tmp_path):
    module = Asserted(dspy.Predict("word -> reply", max_tokens=5))
    module.save(path := tmp_path / "module.json")
    state = json.loads(path.read_text())
    state["self"] |= {"config": {"max_tokens": 9}, "forward": "text"}
    path.write_text(json.dumps(state))
    module.load(path)
    assert module.module.config == {"max_tokens": 5} and callable(module.module.forward)


def test_an_lm_class_that_a_file_names_is_not_imported(mark, tmp_path, monkeypatch):
    (tmp_path / "named_lm.py").write_text(f"open({str(mark)!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    module = Asserted(dspy.Predict("word -> reply"))
    module.save(path := tmp_path / "module.json")
    state = json.loads(path.read_text())
    state["self"]["lm"] = {"model": "named", "_dspy_lm_class": "named_lm.LM"}
    path.write_text(json.dumps(state))
    with pytest.raises(LMMagicError, match="allow_unsafe_lm_state"):
        module.load(path)


def test_a_pickle_is_not_opened(mark, tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (mark,)

    (path := tmp_path / "saved.pkl").write_bytes(pickle.dumps(Marker()))
    for load in lmmagic.load, lmmagic.query(SOURCE).load:
        with pytest.raises(LMMagicError, match="is not a saved"):
            load(path)
    with pytest.raises(LMMagicError, match="allow_pickle=True"):
        Asserted(dspy.Predict("word -> reply")).load(path)


def store_with(folder, embedder, **metadata):
    """A store whose table has this metadata, as another program might have written it."""
    manifest = {"embedder": embedder, "dimensions": 2, "probe": [1, 0]}
    manifest |= {"format": "lmmagic.store", "version": 1}
    schema = pyarrow.schema({"id": pyarrow.string()}, {"lmmagic": json.dumps(manifest), **metadata})
    lancedb.connect(folder).create_table("passages", schema=schema)
    return folder


def test_a_store_that_would_have_lancedb_load_a_model_is_refused(tmp_path):
    functions = json.dumps([{"name": "huggingface", "model": {"trust_remote_code": True}}])
    folder = store_with(tmp_path, "the function hashed_words", embedding_functions=functions)
    with pytest.raises(rag.StoreError, match="not an lmmagic store"):
        rag.Store(folder, hashed_words)


def test_the_code_of_an_embedder_that_a_store_names_is_not_run(mark, tmp_path):
    (embedder := tmp_path / "embedder").mkdir()
    (embedder / "layers.py").write_text(f"open({str(mark)!r}, 'w')\nclass Layer: ...")
    modules = [{"idx": 0, "name": "0", "path": "", "type": "layers.Layer"}]
    (embedder / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(lmmagic.ModelError, match="trust_remote_code"):
        rag.Store(store_with(tmp_path / "store", str(embedder))).search("a")


def test_passages_are_text_to_every_stage(toy, code, tmp_path):
    store = rag.Store(tmp_path / "store", hashed_words)
    store.add([{"title": code, "text": code}])
    answer = rag.Answerer(reranker=None, reader=None)(question=code, passages=store.search("open"))
    assert (
        not answer.fallback and " ".join(toy.prompts[-1].split()).count(" ".join(code.split())) == 3
    )
