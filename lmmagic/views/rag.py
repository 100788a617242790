"""A pipeline's prediction, stage by stage: while it runs, and when it has ended."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from lmmagic.trace import Attempt
from lmmagic.views.markup import (
    AMBER,
    GREEN,
    Content,
    Markup,
    badge,
    faint,
    folded,
    join,
    note,
    section,
    table,
    tag,
    tint,
    verbatim,
)
from lmmagic.views.page import bare, card
from lmmagic.views.wording import brief, counted

_EXCERPT = 110
_TITLES = ("Rewrite", "Sub-queries", "Metadata", "Retrieval", "Answer")
_STAGE_OF_OUTPUT = {"rewritten_query": 1, "sub_query": 2, "answer": 5}
_ORIGINS = {
    "filter": "the question, within its filters",
    "title": "passages whose titles the question names",
    "reranker": "all of the above, put in order by a model that reads each with the question",
    "link": "a second search, for the names in a best passage",
    "name": "a search for a name in the question that the best passages lacked",
}
_SUPPORT = " Support is how surely the evidence holds some answer to the question."
_SHOWN = "text-decoration:underline dotted;text-underline-offset:3px"

Span = tuple[int, int]


def render_prediction(prediction: Any) -> Markup:
    """Takes what `rag.Pipeline` gives. While it runs, `running` is the number of its stage."""
    numbers = {passage.id: number for number, passage in enumerate(prediction.passages, 1)}
    stages = (_stage(prediction, number, numbers) for number in range(1, len(_TITLES) + 1))
    frame = bare if "running" in prediction else card
    outcome = None
    if "answer" in prediction:
        outcome = [" ", prediction.answer or badge("not found", AMBER)]
    return frame(tag("div", tag("b", prediction.question), outcome), stages)


def _stage(prediction: Any, number: int, numbers: Mapping[str, int]) -> Content:
    title, running = f"{number}. {_TITLES[number - 1]}", prediction.get("running")
    if number == running:
        return _line(title, badge("running…", AMBER))
    if number in prediction.skipped:
        return _line(title, faint(f"skipped: {prediction.skipped[number]}"))
    summary, body = _outcome(prediction, number, numbers)
    if body is None:
        return (
            _line(title, faint("waiting" if number > 2 else "only if needed")) if running else None
        )
    return section(title, summary, body, _mishaps(prediction, number), is_open=True)


def _line(title: str, state: Content) -> Markup:
    return tag("div", tag("b", title), " ", state, style="margin:6px 0 6px 1.05em")


def _outcome(prediction: Any, stage: int, numbers: Mapping[str, int]) -> tuple[str, Content]:
    """A stage's summary and body. The body is None if the stage has not ended."""
    if stage == 1 and (prediction.sub_queries or prediction.get("running") == 2):
        return "", verbatim(prediction.rewritten_query)
    if stage == 2 and prediction.sub_queries:
        return "", tag("ol", (tag("li", verbatim(query)) for query in prediction.sub_queries))
    if stage == 3 and prediction.metadata:
        queries = zip(
            [prediction.question, *prediction.sub_queries], prediction.metadata, strict=False
        )
        stated = [[query, _filters(filters)] for query, filters in queries if filters]
        return ("", table(["Query", "Stated"], stated)) if stated else ("none stated", "")
    if stage == 4 and prediction.searches:
        return counted(len(numbers), "passage"), _retrieval(prediction, numbers)
    if stage == 5 and "answer" in prediction:
        return _support(prediction), _answer(prediction, numbers)
    return "", None


def _retrieval(prediction: Any, numbers: Mapping[str, int]) -> Content:
    has_filters = any(one.filters or one.relaxed for one in prediction.searches)
    searches = (
        [
            one.origin,
            "" if one.origin == "reranker" else one.query,
            *[[_filters(one.filters), _relaxed(one.relaxed)]] * has_filters,
            _hits(one, numbers) if one.passages else faint("nothing"),
        ]
        for one in prediction.searches
    )
    cited = {passage.id: passage for passage in prediction.get("citations", ())}
    passages = (
        [
            f"[{numbers[p.id]}]",
            f"{p.score:.2f}",
            _passage(cited.get(p.id, p), prediction.evidence),
            badge("cited", GREEN) if p.id in cited else None,
        ]
        for p in prediction.passages
    )
    origins = dict.fromkeys(one.origin for one in prediction.searches)
    return [
        table(["Search", "Query", *["Filters"] * has_filters, "Found"], searches),
        _legend(
            "Found lists each search's hits, best first: [1] became passage 1 below, and · did "
            "not get that far.",
            [
                [" ", tag("i", name), f" is {_ORIGINS[name]}."]
                for name in origins
                if name in _ORIGINS
            ],
        ),
        table(["", "Score", "Passage", ""], passages),
        _legend(
            "Score grows with a passage's rank in each search. Open a passage to see the sentences "
            "that were ",
            tag("span", "chosen as evidence", style=_SHOWN),
            ".",
        ),
    ]


def _legend(*contents: Content) -> Markup:
    return tag("div", faint(*contents), style="margin:2px 0 8px")


def _support(prediction: Any) -> str:
    if (support := prediction.evidence.support) is None:
        return ""
    shown = f"support {math.floor(support * 10) / 10}"  # a near miss must not look like enough
    if prediction.evidence.is_confirmed:
        return f"{shown}, under {prediction.min_support}, but confirmed"
    return f"{shown}, where {prediction.min_support} is needed"


def _answer(prediction: Any, numbers: Mapping[str, int]) -> Content:
    if not prediction.answered:
        why = tag("div", badge("not found", AMBER), " ", prediction.reasoning)
        return [why, _support(prediction) and _legend(_SUPPORT)]
    sources = " ".join(f"[{numbers[passage.id]}]" for passage in prediction.citations)
    quotes = (
        tag(
            "div",
            tag("div", faint(f"[{numbers[passage.id]}] {passage.place}")),
            [
                [" … " * bool(n), _quoted(passage.text[slice(*span)], prediction.answer)]
                for n, span in enumerate(passage.spans)
            ],
            style="margin:6px 0",
        )
        for passage in prediction.citations
    )
    return [
        tag("div", tag("b", prediction.answer), " ", sources),
        quotes,
        _authorship(prediction),
        _legend(
            _marked("Highlighted"),
            " words are the passage's own, on which the answer rests.",
            _SUPPORT * bool(_support(prediction)),
        ),
    ]


def _authorship(prediction: Any) -> Content:
    """Said only where the answer is not the language model's."""
    reader = "The reader, a model that only picks phrases from passages,"
    verifier = "verifier, a model that only says yes, no or not stated"
    if prediction.overruled:
        written = "The language model wrote ", verbatim(prediction.overruled)
        return note(*written, f". {reader} found this answer likelier.")
    said = {
        "reader": f"{reader} found this answer. The {verifier}, confirmed it.",
        "verifier": f"This answer is from the {verifier}.",
    }.get(prediction.answered_by)
    return said and _legend(f"{said} The language model was not asked.")


def _marked(*contents: Content) -> Markup:
    return tag("mark", *contents, style=f"{tint(GREEN, 0.25)};color:inherit")


def _quoted(sentence: str, answer: str) -> Markup:
    """With the answer in bold, unless it is a verdict, which stands in no passage."""
    before, found, after = sentence.partition(answer)
    is_copied = found and answer not in ("yes", "no")
    return _marked([before, tag("b", found), after] if is_copied else sentence)


def _filters(filters: Mapping[str, Any]) -> Markup:
    return verbatim(", ".join(f"{key} = {value!r}" for key, value in filters.items()))


def _relaxed(filters: Mapping[str, Any]) -> Content:
    dropped = badge("dropped, since it matched nothing:", AMBER), " ", _filters(filters)
    return tag("div", dropped) if filters else None


def _hits(search: Any, numbers: Mapping[str, int]) -> Markup:
    marks = (
        tag("span", f"[{numbers[p.id]}] " if p.id in numbers else "· ", title=str(p)[:_EXCERPT])
        for p in search.passages
    )
    return tag("nobr", marks)


def _passage(passage: Any, evidence: Any) -> Markup:
    text = passage.text
    shown = [one.span for one in evidence.sentences if one.passage.id == passage.id]
    return folded(
        [faint(passage.place), " ", brief(text.replace("\n", " / "), _EXCERPT)],
        tag("div", _underlined(text, shown, passage.spans), style="white-space:pre-wrap"),
        faint(f"{passage.id} ", _filters(passage.metadata)),
    )


def _underlined(text: str, shown: Sequence[Span], quoted: Sequence[Span]) -> Iterator[Content]:
    position = 0
    for start, end in shown:
        words = _marked(text[start:end]) if (start, end) in quoted else text[start:end]
        yield [text[position:start], tag("span", words, style=_SHOWN)]
        position = end
    yield text[position:]


def _mishaps(prediction: Any, stage: int) -> Markup:
    attempts: Iterable[Attempt] = vars(prediction).get("attempts", ())
    retries = (
        note(
            "Retried ",
            verbatim(attempt.holes[-1].text),
            [[" ✗ ", f.text] for f in attempt.failures],
        )
        for attempt in attempts
        if attempt.retried and _STAGE_OF_OUTPUT.get(attempt.holes[-1].name, 3) == stage
    )
    fallbacks = (
        note("Fallback: ", one.reason) for one in prediction.fallbacks if one.stage == stage
    )
    return join(retries, fallbacks)
