"""The five stages as one DSPy module."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal

import dspy

from lmmagic import limits, progress
from lmmagic.arguments import require_number
from lmmagic.errors import OptionError, warn_user
from lmmagic.models.reading import (
    DEFAULT_READER,
    DEFAULT_RERANKER,
    DEFAULT_VERIFIER,
    Reader,
    Reranker,
)
from lmmagic.rag import retrieval, terms
from lmmagic.rag.answering import EVIDENCE_WORDS, MIN_SUPPORT, Answerer
from lmmagic.rag.extraction import MetadataExtractor
from lmmagic.rag.filters import listed
from lmmagic.rag.queries import QueryRewriter, SubQueryGenerator
from lmmagic.rag.records import Fallback, Passage, Searchable
from lmmagic.rag.stage import Stage

EXPANSIONS = ("auto", "always", "never")
_NEAR_MISS = 3.0  # of support. From further off, other wordings of the question do not help.


class Prediction(dspy.Prediction):
    """An answer with every stage's state. A notebook shows it stage by stage."""

    def __str__(self) -> str:
        if "answer" not in self:
            return str(self.passages)
        return str(self.answer) if self.answered else "(not found)"

    def __repr__(self) -> str:
        hidden = ("searches", "evidence", "skipped", "min_support")
        shown = {key: value for key, value in self.items() if key not in hidden}
        for key in {"passages", "citations"} & shown.keys():
            shown[key] = [str(passage)[:40] for passage in shown[key]]
        return repr(dspy.Prediction(**shown))

    def to_html(self) -> str:
        return str(importlib.import_module("lmmagic.views.rag").render_prediction(self))

    _repr_html_ = to_html


class Pipeline(Stage):
    """`k` passages reach the answer. With no `schema`, stage 3 has nothing to extract.

    Stages 1 and 2 run by `expand`: "auto" is only if the question's own search missed something.
    """

    def __init__(
        self,
        store: Searchable,
        schema: Mapping[str, Any] | None = None,
        *,
        k: int = 5,
        expand: Literal["auto", "always", "never"] = "auto",
        chain_of_thought: bool = False,
        sub_queries: tuple[int, int] = (2, 5),
        extractor_lm: Any = None,
        follow_links: bool = True,
        reranker: str | Reranker | None = DEFAULT_RERANKER,
        reader: str | Reader | None = DEFAULT_READER,
        verifier: str | Reader | None = DEFAULT_VERIFIER,
        min_support: float = MIN_SUPPORT,
        evidence_words: int = EVIDENCE_WORDS,
    ) -> None:
        super().__init__()
        if not callable(getattr(store, "search", None)):
            raise OptionError(f"Pipeline takes a store, as in Store('folder'), not {store!r:.60}.")
        require_number("k", k, Integral, 1, limits.PIPELINE_PASSAGES)
        if expand not in EXPANSIONS:
            raise OptionError(f"expand is one of {', '.join(EXPANSIONS)}, not {expand!r:.60}.")
        if not (isinstance(sub_queries, tuple | list) and len(sub_queries) == 2):
            raise OptionError(
                f"sub_queries is the fewest and the most, as (2, 5), not {sub_queries}."
            )
        self.store, self.k, self.expand, self.follow_links = store, k, expand, follow_links
        self.rewriter = QueryRewriter(chain_of_thought)
        self.splitter = SubQueryGenerator(*sub_queries)
        self.extractor = None if schema is None else MetadataExtractor(schema, extractor_lm)
        self.answerer = Answerer(reranker, reader, min_support, evidence_words, verifier)

    def retrieve(self, question: str) -> Prediction:
        """Stages 1 to 4."""
        return self._run(question, answers=False)

    def forward(self, question: str) -> Prediction:
        return self._run(question, answers=True)

    def _run(self, question: str, answers: bool) -> Prediction:
        if not isinstance(question, str) or not question.strip():
            raise OptionError(f"A question is a string with some text, not {question!r:.60}.")
        if len(question) > limits.QUESTION_CHARACTERS:
            raise OptionError(f"A question has at most {limits.QUESTION_CHARACTERS:,} characters.")
        found = Prediction(
            question=question,
            rewritten_query=question,
            sub_queries=[],
            metadata=[],
            searches=[],
            passages=[],
            skipped={},
            fallbacks=[],
            min_support=self.answerer.min_support,
        )
        # Calls in other threads would draw over each other.
        is_shown = progress.watchers and threading.current_thread() is threading.main_thread()
        try:
            for stage in self._stages(found, answers):
                if is_shown:
                    progress.show(Prediction(**found, running=stage))
        finally:
            if is_shown:
                progress.show(None)
        return found

    def _stages(self, found: Prediction, answers: bool) -> Iterator[int]:
        """Fills in the prediction, and yields each stage's number before it runs."""
        question, relevance = found.question, self.answerer.relevance(found.question)
        searching = retrieval.Retrieval(self.store, question, self.k, relevance, self.follow_links)

        def rank() -> None:
            found.searches = searching.searches()
            found.passages = retrieval.fused(found.searches, self.k)
            labelled = [_labelled(passage, found.metadata) for passage in found.passages]
            found.evidence = self.answerer.evidence(labelled, relevance)

        if self.extractor:
            yield 3
        if why := self._why_not_extract(question, searching):
            found.skipped[3] = why
        stated = self._stated(question, found, not why)
        yield 4
        searching.begin(stated)
        if self.expand != "always":
            rank()
        if why := self._why_not_expand(found):
            found.skipped |= {1: why, 2: why}
        else:
            yield 1
            found.rewritten_query = _noted(
                1, self.rewriter(question=question), found
            ).rewritten_query
            searching.add(found.rewritten_query, "rewrite", stated)
            yield 2
            found.sub_queries = _noted(2, self.splitter(question=question), found).sub_queries
            yield 4
            for query in found.sub_queries:
                is_needed = not self._why_not_extract(query, searching)
                searching.add(query, "sub-query", self._stated(query, found, is_needed))
            rank()
        if not found.passages:
            found.fallbacks.append(Fallback(4, "The store gave no passages."))
        if answers:
            yield 5
            self._answer(found)

    def _why_not_expand(self, found: Prediction) -> str | None:
        if self.expand != "auto":
            return None if self.expand == "always" else 'expand="never"'
        shortfall = self.answerer.shortfall(found.evidence)
        if shortfall > _NEAR_MISS or not found.passages:
            return "the passages are too far from an answer for new queries to help"
        if not shortfall:
            return "the question's own search was enough"
        # New queries can only bring new passages, so they need a sign that some were missed.
        has_missed = any(one.origin == "name" and one.passages for one in found.searches)
        return None if has_missed else "there is no sign that the search missed a passage"

    def _why_not_extract(self, query: str, searching: retrieval.Retrieval) -> str | None:
        if not self.extractor:
            return "no schema"
        if not (values := retrieval.stored(self.store, query, self.extractor.candidates(query))):
            return "the question has no value that the store has"
        is_met = self.expand != "always" and searching.states_already(values)
        return "the best passage fits the question without a filter" if is_met else None

    def _stated(self, query: str, found: Prediction, is_needed: bool) -> dict[str, Any]:
        """Stage 3."""
        stated = {}
        if self.extractor and is_needed:
            found.skipped.pop(3, None)
            stated = _noted(3, self.extractor(text=query), found).metadata
        found.metadata.append(stated)
        return stated

    def _answer(self, found: Prediction) -> None:
        given = {name: found[name] for name in ("question", "passages", "evidence")}
        answered = _noted(5, self.answerer(**given), found)
        if answered.fallback:
            warn_user(f"The pipeline has no answer. {answered.fallback}")
        for name in "answer", "answered", "answered_by", "reasoning", "overruled":
            found[name] = answered[name]
        stored = {passage.id: passage for passage in found.passages}
        found.citations = [replace(stored[one.id], spans=one.spans) for one in answered.citations]

    def load_state(self, state: dict[str, Any], **options: Any) -> None:
        """DSPy matches saved fields by position, and a saved answer stage may have more of them."""
        if saved := state.get(name := "answerer.respond"):
            fields = saved["signature"]["fields"]
            if len(fields) == 5:  # context, question, reasoning, answer, citations
                signature = {**saved["signature"], "fields": [*fields[:2], fields[3]]}
                state = {**state, name: {**saved, "signature": signature}}
        super().load_state(state, **options)


def _labelled(passage: Passage, filters: list[dict[str, Any]]) -> Passage:
    """With the metadata that the question asks about, which its text need not repeat."""
    asked = dict.fromkeys(key for one in filters for key in one if key in passage.metadata)
    values = {key: ", ".join(map(str, listed(passage.metadata[key]))) for key in asked}
    labels = [f"{k}: {v}" for k, v in values.items() if not terms.mentions(str(passage), v)]
    return replace(passage, headings=(*passage.headings, *labels))


def _noted(stage: int, output: Any, found: Prediction) -> Any:
    if output.fallback:
        found.fallbacks.append(Fallback(stage, output.fallback))
    return output
