import json
import re
from functools import partial
from types import SimpleNamespace

import dspy
import pytest
from dspy import lm15

import lmmagic
from lmmagic import progress, rag
from lmmagic.dspy import LM
from lmmagic.rag import metrics, terms
from tests.support import SAVED
from tests.support.rag_toys import BOOKS, hashed_words, shared_words, titles
from tests.support.sample_files import pdf
from tests.support.toys import SMALL, scripted, tiny_model

SCHEMA = {
    "properties": {"year": {"type": "number"}, "kind": {"type": "string", "enum": ["book", "film"]}}
}
QUESTION = "Where was the author of Dracula born?"
Pipeline = partial(rag.Pipeline, reranker=None, reader=None, verifier=None, expand="always")
Gated = partial(rag.Pipeline, reranker=shared_words, reader=None, verifier=None)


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
            "answer": "Dublin",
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
        pytest.param(QUESTION, marks=pytest.mark.slow),
        pytest.param(
            "Compare Emma and Dracula: which of the two novels came out in 1897, and who wrote it?",
            marks=pytest.mark.slow,
        ),
        "why?",
    ],
)
@pytest.mark.parametrize("model", [pytest.param("real", marks=pytest.mark.slow), "noise"])
def test_masks_keep_every_stage_well_formed(store, question, model):
    pipeline = Pipeline(store, SCHEMA, k=3)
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
    for query, stated in zip([question, *found.sub_queries], found.metadata, strict=True):
        assert all(str(value) in query.lower() for value in stated.values())
    assert len({passage.id for passage in found.passages}) == 3
    assert set(found.citations) <= set(found.passages) and found.answered == bool(found.citations)
    assert not found.answered or found.answer in str(found.citations[0])


def test_any_lm_runs_it_and_a_link_finds_the_second_hop(store):
    found = ask(Pipeline(store, k=2))
    assert set(titles(found.passages)) == {"Dracula", "Bram Stoker"}
    assert (found.answer, found.answered, str(found)) == ("Dublin", True, "Dublin")
    assert [passage.quote for passage in found.citations] == [BOOKS[1]["text"], BOOKS[0]["text"]]
    assert [one.origin for one in found.searches][:5] == [
        "question",
        "rewrite",
        "sub-query",
        "sub-query",
        "link",
    ]
    assert "link" not in {one.origin for one in ask(Pipeline(store, follow_links=False)).searches}


def test_a_link_never_lifts_a_passage_above_the_one_that_it_came_from():
    both = [rag.Passage(text, text) for text in ("Leeds has a zoo with Ann.", "Ann saw a zoo.")]
    store = SimpleNamespace(search=lambda query, k, filters: both)
    assert Gated(store).retrieve("Which zoo is in Leeds?").passages[0].id == both[0].id


def test_an_answer_that_is_in_no_passage_is_retried_and_the_view_says_so(store):
    found = ask(Pipeline(store), answer=lambda given: "dublin." if "feedback" in given else "Cork")
    assert (found.answer, found.fallbacks) == ("Dublin", [])
    assert "Retried" in found.to_html().partition("5. Answer")[2]


def test_a_stage_that_keeps_failing_falls_back_in_plain_sight(store):
    with pytest.warns(RuntimeWarning, match="no answer") as warned:
        found = ask(
            Pipeline(store, SCHEMA),
            "Where was the author of the book Dracula born?",
            rewritten_query="short",
            sub_query="no",
            the_year="1066",
            answer="Cheltenham",
        )
    assert {one.stage for one in found.fallbacks} == {1, 2, 3, 5}
    assert lmmagic.SuggestionWarning not in {warning.category for warning in warned}
    assert found.rewritten_query == found.sub_queries[0] == "author book Dracula born"
    assert (len(found.sub_queries), found.answer, found.metadata) == (1, "", [{}, {}])
    assert (found.answered, found.citations, str(found)) == (False, [], "(not found)")
    assert "Fallback" in found.to_html() and "Dracula" in titles(found.passages)


def test_outputs_that_a_handler_lets_pass_are_still_read_safely(store):
    pipeline = Pipeline(store, SCHEMA)
    pipeline.handlers = [lmmagic.handlers.bypass]  # as in a random search
    found = ask(pipeline, "Who wrote Dracula in 1897?", the_year="Dracula", answer="Cheltenham")
    assert (found.answer, found.citations) == ("", []) and not any(found.metadata)


def test_filters_apply_and_are_relaxed_only_if_nothing_matches(store):
    def year(given):
        return next(iter(re.findall(r"\d{4}", given["text"])), "N/A")

    def kind(given):
        return "Book" if "books" in given["text"] else "unknown"

    pipeline = Pipeline(store, SCHEMA, k=2)
    found = ask(pipeline, "Which books have a vampire?", the_kind=kind, answer="Dracula")
    assert found.metadata[0] == {"kind": "book"} and set(titles(found.passages)) == {
        "Dracula",
        "Emma",
    }
    found = ask(
        pipeline, "Which books came out in 1922?", the_kind=kind, the_year=year, answer="not found"
    )
    assert (found.searches[1].filters, found.searches[1].relaxed) == (
        {"year": 1922},
        {"kind": "book"},
    )
    assert "matched nothing" in found.to_html()


def test_a_filter_never_hides_what_the_question_names(store):
    found = ask(
        Pipeline(store, SCHEMA, k=2),
        "Which book became Nosferatu?",
        the_kind=lambda given: "book" if "book" in given["text"] else "none",
        answer="not found",
    )
    assert found.searches[0].filters == {"kind": "book"} and "Nosferatu" in titles(found.passages)


@pytest.mark.parametrize("question", ["Who wrote Moby Dick?", "Does Bram Stoker own cats?"])
def test_what_the_passages_do_not_hold_is_refused_and_no_model_is_asked(store, question):
    with dspy.context(lm=(lm := hosted())):
        found = Gated(store, SCHEMA, expand="never")(question)
    assert (found.answer, found.answered, found.citations, lm.engine.asked) == ("", False, [], [])
    assert "not found" in found.to_html() and ">cited<" not in found.to_html()


@pytest.mark.parametrize("written", ["not found", "Not found.", "yes", "Dub"])
def test_the_model_can_refuse_too_and_half_an_answer_is_none(store, written):
    found = ask(Pipeline(store), answer=written)
    assert (found.answer, found.answered, found.citations) == ("", False, [])


def test_a_yes_or_no_cites_each_passage_that_it_needs(store):
    found = ask(Gated(store), "Are Emma and Dracula both a novel?", answer="Yes.")
    assert (found.answer, set(titles(found.citations))) == ("yes", {"Emma", "Dracula"})
    assert "Nosferatu" not in " ".join(found.evidence.context)


def test_a_question_about_metadata_is_answered_from_it(store):
    found = ask(Gated(store, SCHEMA), "Which novel is from 1815?", the_year="1815", answer="Emma")
    assert found.evidence.context[0] == "Emma > year: 1815: Emma is a novel by Jane Austen."
    assert (found.citations, found.citations[0].place) == (found.passages[:1], "Emma")


def test_a_stage_runs_only_when_it_may_help(store):
    def asked(pipeline, question):
        with dspy.context(lm=(lm := hosted(answer="Stoker"))):
            found = pipeline(question)
        return set(found.skipped), len(lm.engine.asked)

    question = "Who wrote the novel Dracula?"
    assert asked(Gated(store, SCHEMA), question) == ({1, 2, 3}, 1)
    assert asked(Gated(store, SCHEMA), "Who wrote the novel Dracula of 1897?") == ({1, 2}, 2)
    assert asked(Gated(store, SCHEMA), "Who wrote the 2 Dracula novels?")[0] >= {3}
    support = Gated(store).retrieve(question).evidence.support
    assert asked(Gated(store, min_support=support + 1), question) == ({1, 2, 3}, 0)
    titled = Gated(store, {"properties": {"title": {"type": "string"}}})
    assert asked(titled, question) == ({1, 2, 3}, 1)  # the best passage has that title already


def test_a_name_that_the_search_missed_is_looked_up_and_only_then_is_a_near_miss_expanded():
    texts = "Ann Lee sings jazz.", "Rob Lowe and Dylan Thomas play.", "Rob Thomas sings rock."
    ann, others, rob = (rag.Passage(text, text) for text in texts)
    store = SimpleNamespace(
        search=lambda q, k, filters: [rob] if q == "Rob Thomas" else [ann, others]
    )
    question = "What do Ann Lee and Rob Thomas sing?"
    found = Gated(store, expand="never").retrieve(question)
    assert rob.id in [passage.id for passage in found.passages] and not found.evidence.lacking
    assert ask(Gated(store, min_support=found.evidence.support + 1), question).sub_queries


@pytest.mark.parametrize(
    ("question", "text", "absent"),
    [
        ("Who is Rob Thomas?", "Rob Lowe met a young poet called Dylan Thomas.", ["Rob Thomas"]),
        ("Where was Edward Elgar born?", "Sir Edward William Elgar", []),
        ("Who runs the Royal Albet Hall?", "The Royal Albert Hall", []),
        ("Who runs the Royal Festival Hall?", "The Royal Albert Hall", ["Royal Festival Hall"]),
        ("Who is Renee Duval?", "Duval, Renée", []),
        (
            "Is Stoker's Dracula of 1897 long?",
            "Dracula came out late in 1897, said young Stoker.",
            [],
        ),
        ("What did it cost in 2019?", "It cost 5 euros in 2020.", ["2019"]),
        ("Who leads HR?", "Ann leads human resources.", []),
        ("Who leads HR?", "He runs the kitchen.", ["HR"]),
        ("Revised VAT rules: do they apply?", "The VAT rules were changed.", []),
        ("Is it a Paris-based firm?", "The firm is in Paris.", []),
        ("Is it open on Tuesday?", "Open Monday to Friday.", []),
        ("What Is The Daily Limit?", "Meals cost 5 euros a day.", []),
    ],
)
def test_a_name_counts_only_if_it_is_whole(question, text, absent):
    assert terms.absent_names(question, [text]) == absent


def test_the_verifier_gives_a_yes_or_no_and_takes_two_subjects_one_by_one(store):
    def verifier(question, text):
        return [("no" if "Nosferatu" in question else "yes", -9 if "long" in question else 4)]

    def asked(question):
        pipeline = Gated(store, verifier=verifier)
        pipeline.answerer.respond.forward = lambda **inputs: 1 / 0
        return pipeline(question)

    found = asked("Is Emma a novel?")
    assert (found.answer, found.answered_by, titles(found.citations)) == (
        "yes",
        "verifier",
        ["Emma"],
    )
    assert "from the verifier" in found.to_html()
    assert asked("Are Emma and Nosferatu both a novel?").answer == "no"
    assert not asked("Is Emma a long novel?").answered
    assert ask(Gated(store, verifier=verifier), "Is Emma a novel?", answer="no").answer == "no"
    assert terms.conjuncts("Were Ann and Bo both Irish?") == ["was Ann Irish?", "was Bo Irish?"]
    assert len(terms.conjuncts("Are Ann and Bo both from the same town?")) == 1


@pytest.mark.parametrize(
    ("name", "verdict", "answer"),
    [
        ("dracula", ("yes", 4), "Bram Stoker"),
        ("dracula", ("yes", 1), ""),
        ("dracula", ("no", 4), ""),
        ("Dracula", ("yes", 4), ""),
    ],
)
def test_the_verifier_can_confirm_a_near_miss(store, name, verdict, answer):
    judges = {"reader": lambda *_: [("Bram Stoker", 0)], "verifier": lambda *_: [verdict]}
    found = Gated(store, min_support=5, **judges)(f"Who penned {name}?")
    assert (found.answer, "but confirmed" in found.to_html()) == (answer, bool(answer))


@pytest.mark.parametrize(
    ("written", "candidates", "answer", "overruled"),
    [
        ("Steventon", [("Dublin", 5), ("Steventon", 1)], "Dublin", "Steventon"),
        ("Steventon", [("Dublin", 5), ("in Steventon", 4)], "Steventon", None),
        ("Dracula", [("Dracula", 5), ("Dublin", 4)], "Dublin", "Dracula"),
        ("not found", [("Dublin", 1)], "Dublin", "not found"),
        ("not found", [("Dublin", -1)], "", None),
    ],
)
def test_the_reader_overrules_an_unlikely_phrase(store, written, candidates, answer, overruled):
    pipeline = Pipeline(store, expand="never", reader=lambda question, text: candidates)
    pipeline.answerer.respond.forward = lambda **inputs: dspy.Prediction(answer=written)
    found = pipeline(QUESTION)
    assert (found.answer, found.overruled) == (answer, overruled)
    assert answer in found.reasoning and found.answered == bool(answer)


@pytest.mark.parametrize(("asked", "answer"), [("", "between 1.0 and 1.5"), ("lowest ", "1.0")])
def test_one_end_of_a_range_is_not_the_answer(tmp_path, asked, answer):
    store = rag.Store(tmp_path / "store", hashed_words)
    store.add("The right pressure is between 1.0 and 1.5 bar.")
    with dspy.context(lm=hosted(answer="1.0")):
        assert Gated(store)(f"What is the {asked}right pressure?").answer == answer


def test_a_mask_keeps_the_demonstrations_out_of_the_answer(store):
    pipeline = Pipeline(store, expand="never")
    with dspy.context(lm=LM(scripted(" Cheltenham"))):
        found = pipeline(QUESTION)
    assert found.fallbacks == [] and found.answer in " ".join(found.evidence.context)


def test_the_model_reads_only_the_best_sentences_and_a_citation_shows_its_place(tmp_path, saved):
    filler = " ".join(f"Rule {n} is about something else." for n in range(25))
    store = rag.Store(tmp_path / "store", hashed_words)
    store.add(
        saved(
            "staff.pdf",
            pdf(["A first page."], ["# Leave", filler[:70], "Staff get 15 days of leave."]),
        )
    )
    store.add({"text": filler})
    with dspy.context(lm=(lm := hosted(answer="15 days"))):
        found = Gated(store, evidence_words=20)("How many days of leave do staff get?")
    (cited,) = found.citations
    assert (cited.quote, cited.place) == ("Staff get 15 days of leave.", "staff.pdf, page 2, Leave")
    assert 0 < lm.engine.asked[0].count("Rule") < 4
    assert re.search(
        "page 2, Leave.*<mark[^>]*>Staff get <b>15 days</b> of leave.</mark>", found.to_html()
    )


def test_the_view_fills_in_stage_by_stage(store, monkeypatch):
    frames = []
    monkeypatch.setattr(
        progress, "watchers", [lambda state: frames.append(state and state.to_html())]
    )
    found = ask(Pipeline(store))
    running = [re.search(r"(\d)\. [\w-]+</b> <[^>]*>running", frame)[1] for frame in frames[:-1]]
    assert (running, frames[-1]) == (["4", "1", "2", "4", "5"], None)
    assert "search terms" not in frames[1] and "search terms" in frames[2]
    assert "born in Dublin" in frames[4] and "· did not get that far" in found.to_html()


def test_a_pipeline_that_was_saved_with_reasoning_and_citations_loads(store):
    pipeline, path = Pipeline(store), SAVED / "pipeline-v1.json"
    pipeline.load(path)
    respond = pipeline.answerer.respond
    assert respond.demos == json.loads(path.read_text())["answerer.respond"]["demos"]
    assert respond.signature.fields["answer"].json_schema_extra["desc"].startswith("as short as")
    assert ask(pipeline).answer == "Dublin"


@pytest.mark.slow
def test_the_default_judges_tell_an_answer_from_a_near_miss(store):
    pipeline = rag.Pipeline(store, expand="never")
    evidence = pipeline.retrieve("Who wrote Dracula?").evidence
    assert evidence.candidates[0][0].startswith("Bram Stoker") and evidence.support > 5
    for question in "Who wrote Moby Dick?", "When did Bram Stoker die?":
        assert not pipeline(question).answered
    towns = "Was Jane Austen born in Steventon?", "Was Jane Austen born in Dublin?"
    assert [pipeline(question).answer for question in towns] == ["yes", "no"]


@pytest.mark.parametrize(
    ("question", "kind", "choices"),
    [
        ("Is the café open?", "yes or no", []),
        ("On Sundays, can't I park here", "yes or no", []),
        ("Is the man who wrote Emma Irish?", "yes or no", []),
        ("Can you tell me the price?", "phrase", []),
        ("When it rains, is the pool open?", "yes or no", []),
        ("Do I need a visa, and where do I get it?", "phrase", []),
        ("Is it red or blue?", "either", []),
        ("opening hours", "phrase", []),
        ("Which is older, Emma or Dracula?", "phrase", ["Emma", "Dracula"]),
        (
            "Which of Jane Austen and Bram Stoker wrote more?",
            "phrase",
            ["Jane Austen", "Bram Stoker"],
        ),
        ("Who died first, Austen, Stoker or Shelley?", "phrase", ["Austen", "Stoker", "Shelley"]),
        ("Who wrote Emma or Dracula, and when?", "phrase", []),
        ("Who do I call in Leeds or York?", "phrase", []),
    ],
)
def test_what_a_question_asks_for(question, kind, choices):
    assert (terms.answer_kind(question), terms.choices(question)) == (kind, choices)


def test_sentences():
    parts = [
        "F. W. Murnau met Dr. Lang, e.g. In 1922.",
        "It cost approx. 3.5\nmarks!",
        "A: b",
        "1. Go.",
        "晴れ。",
        "雨",
    ]
    text = " ".join(parts[:2]) + "\n" + "\n".join(parts[2:5]) + parts[5]
    assert [text[start:end] for start, end in terms.sentences(text)] == parts


def test_no_passages_is_a_fallback_and_an_outage_is_an_error(tmp_path):
    found = ask(Pipeline(rag.Store(tmp_path, hashed_words)))
    assert ([one.stage for one in found.fallbacks], found.citations) == ([4], [])

    def search(query, k, filters):
        raise rag.StoreError("down")

    with pytest.raises(rag.StoreError, match="down"):
        ask(Pipeline(SimpleNamespace(search=search)))


def test_text_stays_text_in_the_view(tmp_path):
    store = rag.Store(tmp_path, hashed_words)
    store.add({"text": "<script>x</script>", "title": '"><img src=x>'})
    html = ask(Pipeline(store), "Is <u>this</u> safe at all?", answer="yes").to_html()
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
    assert terms.has_names("Go to Leeds.") and not terms.has_names("It is 5\nVans pay. Each one.")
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
    lm = hosted(answer=lambda given: "Dublin" if "feedback" in given else "born in Dublin")
    source = 'found = pipeline(question)\nassert len(found.answer.split()) == 1, "One word."\nreturn found'
    with dspy.context(lm=lm):
        found = lmmagic.run(source, retries=2, pipeline=Pipeline(store), question=QUESTION)
    assert found.answer == "Dublin" and len(lm.engine.asked) == 5


EXAMPLES = [
    dspy.Example(question=f"{QUESTION[:-1]} {word}, in 1897?", answer="Dublin").with_inputs(
        "question"
    )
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
    lm = hosted(answer=lambda given: "Dublin" if "feedback" in given else "Cork")
    with dspy.context(lm=lm):
        compiled = OPTIMIZERS[optimizer](Pipeline(store, SCHEMA), lm)
        compiled.save(tmp_path / "pipeline.json")
        loaded = Pipeline(store, SCHEMA)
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
        assert "Cork" in str(loaded.answerer.respond.demos)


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
    assert [metrics.f1({"answer": a}, dspy.Prediction(answer="")) for a in ("", "x")] == [1, 0]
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
