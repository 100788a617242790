import re
from types import SimpleNamespace

import dspy
import pytest
from dspy import lm15

import lmmagic
from lmmagic import rag
from lmmagic.dspy import LM
from lmmagic.rag import metrics, terms
from tests.support.rag_toys import BOOKS, hashed_words, titles
from tests.support.toys import SMALL, tiny_model

SCHEMA = {
    "properties": {"year": {"type": "number"}, "kind": {"type": "string", "enum": ["book", "film"]}}
}
QUESTION = "Where was the author of Dracula born?"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    filled = rag.Store(tmp_path_factory.mktemp("store"), hashed_words)
    filled.add(BOOKS)
    return filled


class Hosted:
    """An LM that cannot be masked. It keeps every format unless a reply says otherwise."""

    def __init__(self, **replies):
        self.replies, self.asked = replies, []

    def __deepcopy__(self, memo):
        return self

    def complete(self, request):
        prompt = "".join(part.text for part in request.messages[-1].parts)
        self.asked.append(prompt)
        given = dict(re.findall(r"(?s)<(\w+)>\s*(.*?)\s*</\1>", prompt))
        usual = {
            "rewritten_query": f"{given.get('question')} search terms",
            "sub_query": f"facts about {given.get('focus')} part {len(given.get('earlier', ''))}",
            "the_year": "none",
            "the_kind": "none",
            "reasoning": "It says so.",
            "answer": "Dublin",
            "citations": "[2]",
            "verdict": "true",
        }
        wanted = dict.fromkeys(
            re.findall(
                r"\d\. `(\w+)`",
                request.system.partition("output fields")[2].partition("All inter")[0],
            )
        )
        replies = {k: {**usual, **self.replies}.get(k, "Be brief.") for k in wanted}
        text = "".join(f"<{k}>{r(given) if callable(r) else r}</{k}>" for k, r in replies.items())
        message = lm15.Message.assistant(text)
        return lm15.Response(
            id=None, model="hosted", message=message, finish_reason="stop", usage=lm15.Usage()
        )


def hosted(**replies):
    return dspy.BaseLM("hosted", engine=Hosted(**replies), cache=False)


def ask(pipeline, question=QUESTION, **replies):
    with dspy.context(lm=hosted(**replies)):
        return pipeline(question)


@pytest.mark.parametrize(
    "question",
    [
        QUESTION,
        "Compare Emma and Dracula: which of the two novels came out in 1897, and who wrote it?",
        "why?",
    ],
)
@pytest.mark.parametrize("model", ["real", "noise"])
def test_masks_keep_every_stage_well_formed(store, question, model):
    pipeline = rag.Pipeline(store, SCHEMA, k=3)
    with dspy.context(
        lm=LM(
            SMALL if model == "real" else tiny_model(chat=True, max_position_embeddings=8192),
            max_tokens=90,
        )
    ):
        found = pipeline(question)
    assert [one for one in found.fallbacks if model == "real" or one.stage == 4] == []
    failed = {one.stage for one in found.fallbacks}
    if 1 not in failed:
        assert 5 <= len(found.rewritten_query.split()) <= 15
        assert all(entity in found.rewritten_query for entity in terms.entities(question))
    if 2 not in failed:
        assert len({query.lower() for query in found.sub_queries}) == pipeline.splitter.count_for(
            question
        )
        assert all(5 <= len(query.split()) <= 12 for query in found.sub_queries)
    for query, stated in zip(
        [found.rewritten_query, *found.sub_queries], found.metadata, strict=True
    ):
        assert all(str(value) in query.lower() for value in stated.values())
    assert len({passage.id for passage in found.passages}) == 3
    assert 5 in failed or (found.citations and set(found.citations) <= set(found.passages))


def test_any_lm_runs_it_and_a_link_finds_the_second_hop(store):
    found = ask(rag.Pipeline(store, k=2))
    assert set(titles(found.passages)) == {"Dracula", "Bram Stoker"}
    assert (found.answer, found.reasoning, found.citations) == (
        "Dublin",
        "It says so.",
        found.passages,
    )
    assert [one.origin for one in found.searches][:5] == [
        "question",
        "rewrite",
        "sub-query",
        "sub-query",
        "link",
    ]
    assert "link" not in {
        one.origin for one in ask(rag.Pipeline(store, follow_links=False)).searches
    }


def test_a_stage_that_breaks_its_format_is_retried_and_the_view_says_so(store):
    found = ask(
        rag.Pipeline(store), citations=lambda given: "[1]" if "feedback" in given else "[9]"
    )
    assert found.passages[0] in found.citations and found.fallbacks == []
    assert "Retried" in found.to_html().partition("5. Answer")[2]


def test_a_stage_that_keeps_failing_falls_back_in_plain_sight(store):
    with pytest.warns(UserWarning, match="no answer") as warned:
        found = ask(
            rag.Pipeline(store, SCHEMA),
            rewritten_query="short",
            sub_query="no",
            the_year="1066",
            citations="<b>",
        )
    assert {one.stage for one in found.fallbacks} == {1, 2, 3, 5}
    assert lmmagic.SuggestionWarning not in {warning.category for warning in warned}
    assert found.rewritten_query == found.sub_queries[0] == "author Dracula born"
    assert (len(found.sub_queries), found.answer, found.metadata) == (1, "", [{}, {}])
    assert "Fallback" in found.to_html() and "Dracula" in titles(found.passages)


def test_outputs_that_a_handler_lets_pass_are_still_read_safely(store):
    pipeline = rag.Pipeline(store, SCHEMA)
    pipeline.handlers = [lmmagic.handlers.bypass]  # as in a random search
    found = ask(pipeline, citations="[0] [99]", the_year="Dracula", answer="no")
    assert found.citations == [] and not any(found.metadata)


def test_filters_apply_and_are_relaxed_only_if_nothing_matches(store):
    def year(given):
        return next(iter(re.findall(r"\d{4}", given["text"])), "N/A")

    def kind(given):
        return "Book" if "books" in given["text"] else "unknown"

    pipeline = rag.Pipeline(store, SCHEMA, k=2)
    found = ask(pipeline, "Which books have a vampire?", the_kind=kind)
    assert found.metadata[0] == {"kind": "book"} and set(titles(found.passages)) == {
        "Dracula",
        "Emma",
    }
    found = ask(pipeline, "Which books came out in 1922?", the_kind=kind, the_year=year)
    assert (found.searches[1].filters, found.searches[1].relaxed) == (
        {"year": 1922},
        {"kind": "book"},
    )
    assert "matched nothing" in found.to_html()


def test_a_filter_never_hides_what_the_question_names(store):
    found = ask(
        rag.Pipeline(store, SCHEMA, k=2),
        "Which book became Nosferatu?",
        the_kind=lambda given: "book" if "book" in given["text"] else "none",
    )
    assert found.searches[0].filters == {"kind": "book"} and "Nosferatu" in titles(found.passages)


def test_citations_are_held_against_the_passages(store):
    passages = store.search("novel writer", k=5, filters={"kind": ["book", "person"]})
    numbers = {title: f"[{number}]" for number, title in enumerate(titles(passages), 1)}
    written = numbers["Jane Austen"] + numbers["Dracula"]
    with dspy.context(lm=hosted(reasoning="Stoker wrote it.", citations=written)):
        found = rag.Answerer()(QUESTION, passages)
    assert titles(found.citations) == ["Bram Stoker", "Dracula"]


def test_no_passages_is_a_fallback_and_an_outage_is_an_error(tmp_path):
    found = ask(rag.Pipeline(rag.Store(tmp_path, hashed_words)), citations="[1]")
    assert ([one.stage for one in found.fallbacks], found.citations) == ([4], [])

    def search(query, k, filters):
        raise rag.StoreError("down")

    with pytest.raises(rag.StoreError, match="down"):
        ask(rag.Pipeline(SimpleNamespace(search=search)))


def test_text_stays_text_in_the_view(tmp_path):
    store = rag.Store(tmp_path, hashed_words)
    store.add({"text": "<script>x</script>", "title": '"><img src=x>'})
    html = ask(rag.Pipeline(store), "Is <u>this</u> safe at all?", citations="[1]").to_html()
    assert "&lt;script&gt;" in html and not re.search("<(script>x|img|u>)", html)


@pytest.mark.parametrize(
    ("question", "count"),
    [
        ("Is England an island?", 2),
        ("Compare cats and dogs", 3),
        ("Compare cats and dogs, in their diet, their sleep, their size and their cost", 5),
    ],
)
def test_the_complexity_rule(question, count):
    assert rag.SubQueryGenerator().count_for(question) == count
    assert rag.SubQueryGenerator(3, 3).count_for(question) == 3


def test_entities():
    assert terms.entities("Tolkien's view of C++ at -5 in the US") == ["Tolkien", "C++", "-5", "US"]
    question = (
        "Did Woman's Era, or the Bank of England's chief, pay $1,200.50 in 2004? What did I say?"
    )
    assert terms.entities(question) == ["Woman's Era", "Bank of England", "1,200.50", "2004"]


class TestExtraction:
    SCHEMA = {
        "properties": {
            "Director's name": {"type": "string"},
            "year": {"type": "number"},
            "in_print": {"type": "boolean"},
        }
    }

    def extract(self, text, **replies):
        absent = dict.fromkeys(["the_director_s_name", "the_in_print"], "none")
        lm = hosted(**{**absent, **replies})
        with dspy.context(lm=hosted(the_year=lambda given: 1 / 0)):  # the stage has its own LM
            return rag.MetadataExtractor(self.SCHEMA, lm).deepcopy()(text).metadata

    def test_values_have_their_types(self):
        found = self.extract(
            "Varda, 1,962, in print",
            the_director_s_name="Varda",
            the_year="1,962",
            the_in_print="True",
        )
        assert found == {"Director's name": "Varda", "year": 1962, "in_print": True}

    @pytest.mark.parametrize("name", ["US", "Apple Inc."])
    def test_abbreviations_stay_whole(self, name):
        found = self.extract(f"films made by {name} today", the_director_s_name=name)
        assert found == {"Director's name": name}

    def test_what_the_text_does_not_state_is_left_out(self):
        assert (
            self.extract("Varda films, unknown", the_director_s_name="Var", the_in_print="false")
            == {}
        )
        assert self.extract("Varda films, unknown", the_director_s_name="unknown") == {}

    @pytest.mark.parametrize(
        "schema",
        [
            {},
            {"year": {"type": "number"}},
            {"properties": {"a": {"type": "array"}}},
            {"properties": {"a": {"type": "number", "enum": [1]}}},
        ],
    )
    def test_a_bad_schema_is_refused(self, schema):
        with pytest.raises(lmmagic.OptionError):
            rag.MetadataExtractor(schema)

    def test_at_indexing_each_passage_is_read_once(self, tmp_path):
        lm, store = hosted(the_year="1999"), rag.Store(tmp_path, hashed_words)
        for _ in range(2):
            store.add("Made in 1999.", extractor=rag.MetadataExtractor(SCHEMA, lm))
        assert len(store.search("made", filters={"year": 1999})) == len(lm.engine.asked) == 1


def test_inside_an_assert_cell_only_the_answer_is_retried(store):
    lm = hosted(answer=lambda given: "Dublin" if "feedback" in given else "In a city")
    source = 'found = pipeline(question)\nassert len(found.answer.split()) == 1, "One word."\nreturn found'
    with dspy.context(lm=lm):
        found = lmmagic.run(source, retries=2, pipeline=rag.Pipeline(store), question=QUESTION)
    assert found.answer == "Dublin" and len(lm.engine.asked) == 5


EXAMPLES = [
    dspy.Example(question=f"{QUESTION[:-1]} {word}?", answer="Dublin").with_inputs("question")
    for word in ("then", "exactly", "really", "again")
]
STAGES = ["rewriter.rewrite", "splitter.narrow", "extractor.extract", "answerer.respond"]
OPTIMIZERS = {
    "random search": lambda p, lm: dspy.BootstrapFewShotWithRandomSearch(
        metrics.f1, num_candidate_programs=1, max_labeled_demos=0
    ).compile(p, trainset=EXAMPLES),
    "MIPROv2": lambda p, lm: dspy.MIPROv2(
        metrics.f1, auto=None, num_candidates=2, max_labeled_demos=0
    ).compile(
        p,
        trainset=EXAMPLES[:2],
        valset=EXAMPLES[2:],
        num_trials=2,
        minibatch=False,
        program_aware_proposer=False,
    ),
    "COPRO": lambda p, lm: dspy.COPRO(metric=metrics.f1, breadth=2, depth=1).compile(
        p, trainset=EXAMPLES[:1], eval_kwargs={}
    ),
    "SIMBA": lambda p, lm: dspy.SIMBA(
        metric=metrics.f1, bsize=2, num_candidates=2, max_steps=1
    ).compile(p, trainset=EXAMPLES[:2]),
    "GEPA": lambda p, lm: dspy.GEPA(metrics.f1, max_metric_calls=8, reflection_lm=lm).compile(
        p, trainset=EXAMPLES[:2]
    ),
    "counterexamples": lambda p, lm: lmmagic.bootstrap(p, EXAMPLES, metrics.f1),
}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_it_compiles_saves_and_loads(store, optimizer, tmp_path):
    lm = hosted(citations=lambda given: "[1]" if "feedback" in given else "[9]")
    with dspy.context(lm=lm):
        compiled = OPTIMIZERS[optimizer](rag.Pipeline(store, SCHEMA), lm)
        compiled.save(tmp_path / "pipeline.json")
        loaded = rag.Pipeline(store, SCHEMA)
        loaded.load(tmp_path / "pipeline.json")
        assert loaded(QUESTION).answer == "Dublin"
    assert [name for name, _ in loaded.named_predictors()] == STAGES
    for ours, theirs in zip(loaded.predictors(), compiled.predictors(), strict=True):
        assert (ours.signature.instructions, len(ours.demos)) == (
            theirs.signature.instructions,
            len(theirs.demos),
        )
    if optimizer == "counterexamples":
        assert all(demo["augmented"] for one in loaded.predictors() for demo in one.demos)
        assert "[9]" in str(loaded.answerer.respond.demos)


def test_metrics():
    passages = [
        rag.Passage(str(n), text, {"title": text})
        for n, text in enumerate(["no", "yes", "no", "yes"])
    ]
    found = dspy.Prediction(question="Q?", answer="In Dublin. Say yes.", passages=passages)
    example = {
        "answer": ["in dublin, say yes", "Cork"],
        "supporting": ["yes", "0", "absent", "gone"],
    }
    assert (
        metrics.exact_match(example, found) == 1 and metrics.passage_recall(example, found) == 0.5
    )
    assert metrics.f1({"answer": "Dublin"}, found) == pytest.approx(0.4)
    judge = metrics.Judge(
        hosted(verdict=lambda given: "yes" in given.get("statement", given.get("text")))
    )
    names = [
        "faithfulness",
        "answer_relevancy",
        "contextual_recall",
        "contextual_relevancy",
        "contextual_precision",
    ]
    assert [getattr(judge, name)(example, found) for name in names] == [0.5, 0.5, 1, 0.5, 0.5]
