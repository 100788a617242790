"""What lmmagic adds where a shaped hole opens a reply, and that `literal` adds nothing."""

import enum
import json
from typing import Literal

import pydantic
import pytest

import lmmagic
from lmmagic.decoding.shaping import labels, similarity
from tests.support.chat_templates import chat_tokenizer
from tests.support.toys import replier, scripted, tiny_network

TEAMS = ["billing", "tech_support"]
LABEL = '"{:user}Ticket: {text}{:assistant}[Y]" where Y in teams'
LEAD = "Let's think step by step. First,"
NUMBER = '"{:user}{text}{:assistant}[Y: int]"'


class Urgency(enum.Enum):
    LOW = 1
    HIGH = 2


class Trip(pydantic.BaseModel):
    origin: str | None = None
    city: str | None = pydantic.Field(None, description="Where it ends")
    meal: str | None = None
    cabin: Literal["first", "economy"] | None = None


def run(source, model, text="Hello", **inputs):
    inputs |= {"teams": TEAMS} if "teams" in source and "teams" not in inputs else {}
    return lmmagic.run(source, model=model, text=text, **inputs)


def among_many(sureness, text, source=LABEL):
    options = [*(f"card_fee_{n}" for n in range(14)), "lost_parcel"]
    wishes = {f"Label: {option}": (1 - sureness) / 14 for option in options}
    toy = replier(lambda request: wishes | {"Label: card_fee_0": sureness})
    return lmmagic.Query(lmmagic.parse(source), {"text": text, "teams": options}, {"model": toy})()


def added(result):
    return [segment.text for segment in result.attempts[-1].segments if segment.is_added]


class TestTypes:
    SOURCE = '"{:user}{text}{:assistant}[Y: T]"'

    @pytest.mark.parametrize("meant", ["[tea, milk]", '[{"drink": "tea"}]', "['tea']"])
    def test_a_list_is_not_closed_because_its_first_quote_was_left_out(self, meant):
        toy = replier(lambda request: [meant, "[]", '["tea"]'])
        assert run(self.SOURCE, toy, T=list[str]).Y == ["tea"]
        assert run(self.SOURCE, toy, T=list[str], literal=True).Y == []

    def test_nor_is_a_list_of_numbers(self):
        toy = replier(lambda request: ["[two]", "[]", "[2]"])
        assert run(self.SOURCE, toy, T=list[int]).Y == [2]

    @pytest.mark.parametrize("meant", ["[]", "[none]", "There are none."])
    def test_one_that_is_meant_to_be_empty_stays_so(self, meant):
        toy = replier(lambda request: [meant, "[]", '["tea"]'])
        assert run(self.SOURCE, toy, T=list[str]).Y == []

    @pytest.mark.parametrize(
        ("kind", "written", "value"),
        [(int, "30", 30), (int, "null", None), (str, '"Oslo"', "Oslo"), (str, '"Unknown"', None)],
    )
    def test_a_value_that_may_be_null_is_asked_for_as_a_record(self, kind, written, value):
        toy = replier(lambda request: ["null", f'{{"y": {written}}}'])
        result = run(self.SOURCE, toy, "Mia, 30, lives in Oslo", T=kind | None)
        assert value == result.Y and result.prompt.endswith(f'{{"y": {json.dumps(value)}}}')

    def test_an_enums_numbers_are_named(self):
        toy = replier(lambda request: ["Answer: High" if "Hello" in request else "?", "Answer: 1"])
        result = run(self.SOURCE, toy, T=Urgency)
        assert result.Y is Urgency.HIGH and "LOW (1), HIGH (2)" in added(result)[0]
        ticket = pydantic.create_model("Ticket", urgency=(Urgency, ...))
        assert "1 or 2 /* 1 is LOW, 2 is HIGH */" in added(run(self.SOURCE, toy, T=ticket))[0]

    def test_a_dict_is_asked_for_in_words(self):
        result = run(self.SOURCE, replier(lambda request: ['{"a": 1}']), T=dict[str, int])
        assert added(result) == ["Reply with a JSON object that maps each name to its integer.\n\n"]


class TestWhereItApplies:
    TOY = replier(lambda request: ["Label: billing", "billing", "4", "{}"])

    @pytest.mark.parametrize("source", [LABEL, NUMBER, NUMBER.replace("int", "dict")])
    def test_literal_reads_only_the_program(self, source):
        result = run(source, self.TOY, literal=True)
        assert not added(result) and result.holes[0].steps
        assert result.prompt.endswith(f"Hello\n((assistant)):{result.holes[0].text}")

    @pytest.mark.parametrize(
        "source",
        [
            '"Ticket: {text}\\nTeam: [Y]" where Y in teams',
            '"{:user}{text}{:assistant}Team: [Y]" where Y in teams',
            '"{:user}{text}{:assistant}[Y]" where len(Y) < 9',
            '"{:user}{text}{:assistant}[Y]" where Y == "billing"',
        ],
    )
    def test_completions_begun_turns_and_free_text_are_read_as_written(self, source):
        assert not added(run(source, self.TOY))

    def test_the_prompt_holds_each_addition_and_the_model_read_it(self):
        toy = replier(lambda request: ["Label: billing"])
        result = run(LABEL, toy)
        assert added(result) == ["Answer with one of: billing, tech_support\n\n", "Label: "]
        assert result.prompt.endswith("Ticket: Hello\n((assistant)):Label: billing")
        assert result.prompt in toy.prompts
        assert "--literal" in result.to_html()

    def test_options_that_the_prompt_names_are_not_repeated(self):
        assert added(run(LABEL, self.TOY, "Billing or tech support?")) == ["Label: "]

    def test_an_instruction_that_does_not_fit_is_left_out(self):
        assert added(run(LABEL, self.TOY, max_len=75)) == ["Label: "]

    def test_a_nested_querys_text_holds_no_addition(self):
        inner = lmmagic.query('"[Y]" where Y in ["billing", "sales"]')
        result = run('"{:user}{text}{:assistant}[X: inner]"', self.TOY, inner=inner)
        assert result.X == "billing"

    def test_thinking_with_no_reply_to_precede_says_so(self):
        with pytest.warns(RuntimeWarning, match="thinking did nothing"):
            run('"{text}[Y]" where Y in teams', self.TOY, thinking=5)

    def test_literal_is_true_or_false(self):
        with pytest.raises(lmmagic.OptionError, match="True or False"):
            run(LABEL, self.TOY, literal="no")


class TestOptions:
    @pytest.mark.parametrize(
        ("options", "said", "value"),
        [
            (TEAMS, "Label: Tech support", "tech_support"),
            (["SPAM", "HAM"], "Label: Ham", "HAM"),
            ([" good", " bad"], "Label: Bad", " bad"),
            (["yes", "no"], "Answer: No", "no"),
        ],
    )
    def test_its_own_spelling_counts(self, options, said, value):
        toy = replier(lambda request: [said if "Hello" in request else "?"])
        result = run(LABEL, toy, teams=options)
        assert value == result.Y and result.holes[0].confidence > 0.99

    @pytest.mark.parametrize("owner", ["llamacpp", "vllm"])
    def test_a_server_scores_spellings_too_and_measures_its_bias_once(self, serve, owner):
        toy = scripted(lambda text: "Label: Tech support" if "Hello" in text else "Label: ?")
        url = serve(toy, owner).url
        first, second = (run(LABEL, url, text) for text in ("Hello", "Hello again"))
        assert first.Y == second.Y == "tech_support"
        assert first.usage.requests == 4 * second.usage.requests

    def test_yes_is_true(self):
        toy = replier(lambda request: ["Answer: Yes" if "Hello" in request else "?"])
        assert run(NUMBER.replace("int", "bool"), toy).Y is True

    @pytest.mark.parametrize("clause", ["where", "distribution"])
    def test_a_bias_that_needs_no_input_is_taken_out(self, clause):
        def wishes(request):
            billing = 0.6 if "Hello" in request else 0.99
            return {"Label: billing": billing, "Label: tech_support": 1 - billing}

        result = run(LABEL.replace("where", clause), replier(wishes))
        odds = (0.4 / 0.6) * (0.99 / 0.01) ** 0.5
        assert result.Y == "tech_support"
        assert result.holes[0].confidence == pytest.approx(odds / (1 + odds), abs=1e-3)

    @pytest.mark.parametrize(("sureness", "value"), [(0.3, "lost_parcel"), (0.99, "card_fee_0")])
    def test_among_many_phrases_the_meaning_counts_while_it_is_unsure(self, sureness, value):
        result = among_many(sureness, "The package never arrived")
        assert value == result.Y and "in meaning" in result.holes[0].notes[0]

    @pytest.mark.parametrize("listed", ["", "One of {teams}: "])
    def test_an_input_that_is_typed_into_the_request_counts_too(self, listed):
        source = LABEL.replace("{text}", f"{listed}The package never arrived")
        assert among_many(0.3, "", source).Y == "lost_parcel"

    def test_with_no_embedder_to_be_had_the_spelling_counts(self, monkeypatch, tmp_path):
        monkeypatch.setattr(similarity, "DEFAULT_EMBEDDER", str(tmp_path))
        monkeypatch.setattr(labels, "default_embedder", similarity.default_embedder.__wrapped__)
        with pytest.warns(RuntimeWarning, match="by spelling alone.*cannot be loaded"):
            result = among_many(0.3, "My parcel is lost")
        assert result.Y == "lost_parcel" and "in spelling" in result.holes[0].notes[0]

    def test_samples_follow_the_shares_and_each_has_its_own_confidence(self):
        toy = replier(lambda request: {"Answer: a": 0.75, "Answer: b": 0.25})
        results = run(f"sample(n=200)\n{LABEL}", toy, teams=["a", "b"], seed=0)
        assert 130 < sum(result.Y == "a" for result in results) < 170
        assert {(r.Y, round(r.holes[0].confidence, 2)) for r in results} == {
            ("a", 0.75),
            ("b", 0.25),
        }

    @pytest.mark.parametrize("rest", [" and ok(Y)", "\nassert ok(Y)", '\nassert Y != "a" or ok(Y)'])
    def test_a_refused_option_gives_way_to_the_next_best(self, rest):
        toy = replier(lambda request: ["Answer: a", "Answer: c", "Answer: b"])
        inputs = {"teams": ["a", "b", "c"], "ok": lambda y: y != "a", "retries": 1}
        assert run(LABEL + rest, toy, **inputs).Y == "c"

    def test_a_masked_option_has_a_probability_too(self):
        toy = replier(lambda request: {"billing": 0.3, "tech_support": 0.1, "Well": 0.6})
        assert run(LABEL, toy, literal=True).holes[0].confidence == pytest.approx(0.75, abs=1e-3)


class TestDrafts:
    WORKED = "2 + 2 is 4.\n\nAnswer (the value alone): 4"

    def worker(self):
        return replier(lambda request: ["2 + 2 is 4.", self.WORKED])

    @pytest.mark.parametrize("decoder", ["argmax", "beam(n=2)", "sample(n=2)", "smc(n=2)"])
    def test_it_answers_in_its_own_way_first(self, decoder):
        results = run(f"{decoder}\n{NUMBER}", self.worker(), seed=1)
        result = results[0] if isinstance(results, list) else results
        assert (result.Y, result.holes[0].thought) == (4, "2 + 2 is 4.")
        assert result.prompt.endswith(self.WORKED)
        assert run(NUMBER, self.worker(), literal=True).Y == 2

    @pytest.mark.parametrize("owner", ["llamacpp", "vllm"])
    def test_on_a_server_too(self, serve, owner):
        toy = scripted(lambda text: "4" if "Answer" in text else "assistant\n2 + 2 is 4.")
        result = run(NUMBER, serve(toy, owner).url)
        assert (result.Y, result.holes[0].thought) == (4, "2 + 2 is 4.")

    def test_a_refusal_is_ended_at_once_and_left_out(self):
        toy = replier(lambda request: ["I'm sorry, but I cannot.", "Answer (the value alone): 4"])
        result = run(NUMBER, toy)
        assert (result.Y, added(result)) == (4, ["Answer (the value alone): "])
        assert "cannot answer" in result.holes[0].notes[0] and not result.holes[0].thought

    @pytest.mark.parametrize(
        ("bound", "cue"), [("== 1", "one word"), ("< 3", "at most 2 words"), ("< 9", None)]
    )
    def test_a_bound_of_a_few_words_gets_the_answer_and_not_its_first_words(self, bound, cue):
        toy = replier(lambda request: ["It is Lima.", f"It is Lima.\n\nAnswer ({cue}): Lima"])
        result = run(f'"{{:user}}{{text}}{{:assistant}}[Y]" where len(WORDS(Y)) {bound}', toy)
        assert ("Lima" if cue else "It is Lima.") == result.Y

    def test_a_chat_api_that_gives_the_value_at_once_is_asked_once(self, serve):
        server = serve(owner="openai", replies=["42"])
        result = run(NUMBER, server.url)
        assert (result.Y, result.usage.requests) == (42, 1)

    def test_a_value_that_comes_at_once_needs_no_cue_and_is_sampled_fairly(self):
        toy = replier(
            lambda request: {
                "7": 0.25,
                "8": 0.25,
                "Hm": 0.5,
                "Hm\n\nAnswer (the value alone): 9": 1e-6,
            }
        )
        results = run(f"sample(n=120)\n{NUMBER}", toy, seed=0)
        assert all(bool(added(result)) == (result.Y == 9) for result in results)
        assert all(18 < sum(value == result.Y for result in results) < 44 for value in (7, 8))

    @pytest.mark.parametrize(("first", "value"), [("9", 7), ("It is 9.", 7), ("4", 4)])
    def test_a_bare_guess_at_a_problem_is_worked_out_and_a_copy_is_not(self, first, value):
        worked = f"{LEAD} 3 + 4 = 7"
        toy = replier(lambda request: [first, worked, f"{worked}\n\nAnswer (the value alone): 7"])
        assert value == run(NUMBER, toy, "Ann has 3 hens and 4 ducks." + " And so on." * 5).Y

    def test_thinking_bounds_a_draft_before_free_text(self):
        toy = replier(lambda request: [f"{LEAD} let me see", f"{LEAD} let\n\nAnswer: Lima"])
        result = run('"{:user}{text}{:assistant}[Y]"', toy, thinking=4)
        assert (result.Y, result.holes[0].thought) == ("Lima", " let")

    @pytest.mark.parametrize("template", ["switch", "opens", "channels"])
    def test_a_thinking_model_thinks_in_its_own_tags(self, template):
        tokenizer = chat_tokenizer(template)
        model = lmmagic.model(tiny_network(len(tokenizer)), tokenizer=tokenizer)
        result = run(LABEL, model, thinking=6)
        thought = result.holes[0].thought.strip()
        inside, _, after = result.prompt.rpartition(model.encoder.thought_end)
        assert thought and thought in inside and after.endswith(f"Label: {result.Y}")
        assert result.Y in TEAMS


class TestRecords:
    SOURCE = '"{:user}Extract: {text}{:assistant}[Y: Trip]"'

    def extracted(self, replies, text="To Lyon on Friday", source=SOURCE, kind=Trip):
        toy = replier(lambda request: {json.dumps(r): chance for r, chance in replies})
        return run(source, toy, text, Trip=kind)

    def test_the_model_is_told_the_fields_and_their_descriptions(self):
        (told,) = added(self.extracted([({}, 1)]))
        assert '"city": string or null /* Where it ends */, ' in told
        assert "title" not in told and '"first" or "economy" or null' in told

    @pytest.mark.parametrize(
        ("meal", "chance", "kept"),
        [("Soup", 0.55, None), ("Soup", 0.99, "Soup"), ("Not provided", 0.99, None)],
    )
    def test_what_the_text_lacks_is_left_out_unless_it_is_a_sure_inference(
        self, meal, chance, kept
    ):
        replies = [
            ({"city": "Lyon", "meal": meal}, chance),
            ({"city": "Lyon", "meal": None}, 1 - chance),
        ]
        result = self.extracted(replies)
        assert Trip(city="Lyon", meal=kept) == result.Y
        assert (
            (meal in result.prompt) == bool(kept) != any(meal in n for n in result.holes[0].notes)
        )

    def test_the_programs_own_words_are_text_too(self):
        replies = [({"city": "Lyon", "meal": "Soup"}, 0.55), ({"city": "Lyon", "meal": None}, 0.45)]
        source = self.SOURCE.replace("Extract:", "I ate soup.")
        assert self.extracted(replies, source=source).Y.meal == "Soup"

    def test_an_invention_that_was_asked_for_stays(self):
        replies = [({"city": "Lyon", "meal": "Soup"}, 0.55), ({"city": "Lyon", "meal": None}, 0.45)]
        assert (
            self.extracted(replies, source=self.SOURCE.replace("Extract", "Invent")).Y.meal
            == "Soup"
        )

    def test_a_span_that_the_mask_forced_is_left_out(self):
        kind = pydantic.create_model(
            "T", city=(lmmagic.Span, ...), meal=(lmmagic.Span | None, None)
        )
        result = self.extracted([({"city": "Lyon", "meal": "Soup"}, 1)], kind=kind)
        assert (result.Y.city, result.Y.meal) == ("Lyon", None)
        assert [(span.start, span.end) for span in result.holes[0].spans] == [(3, 7)]

    def test_a_value_that_a_clause_needs_is_not_left_out(self):
        replies = [({"city": "Lyon", "meal": "N/A"}, 1)]
        assert self.extracted(replies, source=f"{self.SOURCE} where Y.meal").Y.meal == "N/A"


class TestSlots:
    """The toy skips keys in a whole record, but knows what each key and each phrase is."""

    TEXT = "Vegan food to Saint Malo, please"

    def slots(self, whole, copies, names, text=TEXT, kind=str, rest="", **options):
        def wishes(request):
            if "Phrase: " in request:
                phrase = request.rpartition("Phrase: ")[2].strip()
                return {f"Label: {k}": 20 if names.get(phrase) == k else 1 for k in copies}
            alone = {json.dumps({k: v}): 1e-4 * p for k in copies for v, p in copies[k].items()}
            return {json.dumps({"id": 1, **whole}): 1, **alone}

        fields = dict.fromkeys(copies, (kind | None, None))
        record = pydantic.create_model("T", id=(int, ...), **fields)
        self.toy, memory = replier(wishes), {}
        self.toy.memory = lambda: memory
        return run(TestRecords.SOURCE + rest, self.toy, text, Trip=record, **options)

    @pytest.mark.parametrize("kind", [str, lmmagic.Span])
    def test_a_key_that_the_model_skipped_gets_its_phrase_as_the_text_spells_it(self, kind):
        copies = {"city": {"Saint Malo": 1}, "meal": {"vegan": 1}, "seat": {"12A": 1}}
        result = self.slots({}, copies, {"Saint Malo": "city", "Vegan": "meal"}, kind=kind)
        assert result.Y.model_dump(exclude_none=True) == {
            "id": 1,
            "city": "Saint Malo",
            "meal": "Vegan",
        }
        assert "city ('Saint Malo')" in result.holes[0].notes[0]
        assert len(result.holes[0].spans) == 2 * (kind is not str)

    def test_a_phrase_moves_to_the_key_that_the_model_names_for_it(self):
        copies = {"airline": {"Saint Malo": 1}, "city": {"Saint Malo": 1}}
        result = self.slots({"airline": "Saint Malo"}, copies, {"Saint Malo": "city"})
        assert (result.Y.airline, result.Y.city) == (None, "Saint Malo")

    def test_part_of_a_word_is_no_copy_and_doubt_lowers_the_confidence(self):
        sure, doubtful = (
            self.slots(
                {}, {"city": {"Saint Malo": p, "Sain": 1 - p}, "x": {}}, {"Saint Malo": "city"}
            )
            for p in (0.99, 0.45)
        )
        assert sure.Y.city == doubtful.Y.city == "Saint Malo"
        assert 0 < doubtful.holes[0].confidence < sure.holes[0].confidence < 1

    def test_a_summary_stays(self):
        summary = "Someone wants to eat plants at sea"
        result = self.slots({"gist": summary}, {"gist": {"Vegan food": 1}}, {})
        assert result.Y.gist == summary

    def test_a_clause_can_refuse_what_was_found(self):
        copies, names = {"city": {"Saint Malo": 1}}, {"Saint Malo": "city"}
        assert self.slots({}, copies, names, rest=" where not Y.city").Y.city is None

    def test_an_unchanged_cell_asks_nothing_again(self):
        result = self.slots({}, {"city": {"Saint Malo": 1}, "x": {}}, {"Saint Malo": "city"})
        again = run(TestRecords.SOURCE, self.toy, self.TEXT, Trip=type(result.Y))
        assert (again.Y, again.usage.forward_passes) == (result.Y, 0)


def weather(city: Literal["Oslo", "Lima"]):
    """Tells the weather."""


class TestTools:
    @pytest.mark.parametrize("kind", [weather, lmmagic.Tools(weather)])
    def test_a_call_is_in_the_models_own_format(self, kind):
        tokenizer = chat_tokenizer("switch")
        model = lmmagic.model(tiny_network(len(tokenizer)), tokenizer=tokenizer)
        result = run('"{:user}{text}{:assistant}[Y: kind]"', model, kind=kind)
        assert result.prompt.startswith("<|start|>tools") and "Tells the weather." in result.prompt
        call = result.prompt.partition("<tool_call>")[2].removesuffix("</tool_call>")
        assert json.loads(call) == {"name": "weather", "arguments": result.Y.arguments}

    def test_a_model_without_one_is_told_in_words(self):
        toy = replier(lambda request: ['{"name": "weather", "arguments": {"city": "Lima"}}'])
        result = run('"{:user}{text}{:assistant}[Y: kind]"', toy, kind=lmmagic.Tools(weather))
        assert '- weather {"city": "Oslo" or "Lima"} Tells the weather.' in result.prompt
        assert result.Y.arguments == {"city": "Lima"}
