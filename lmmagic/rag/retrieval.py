"""Stage 4: one search for each query, and one list of passages from them all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from lmmagic.dspy import once
from lmmagic.rag import terms
from lmmagic.rag.evidence import Relevance, absent_names
from lmmagic.rag.filters import tags_of
from lmmagic.rag.records import Passage, Passages, Search, Searchable

# The first counts most, so that a poor rewrite can add passages but hardly oust them.
_MAIN_WEIGHT, _OTHER_WEIGHT, _TITLE_WEIGHT = 1.0, 0.3, 3.0
_LINK_WEIGHTS = (0.7, 0.35)  # from the best passage, and from the next
_NAME_WEIGHT = 0.7
_CANDIDATES = 10  # that the reranker gets from the question's own search
_NAMES_IN_A_LINK = 6
_PASSAGES_OF_A_LINK = 3


class Retrieval:
    """The searches for one question. More queries can be added, and the ranking made again."""

    def __init__(
        self, store: Searchable, question: str, k: int, relevance: Relevance, follow_links: bool
    ) -> None:
        self._store, self._question, self._k = store, question, k
        self._relevance, self._follow_links = relevance, follow_links
        self._written: list[Search] = []
        self._binding: dict[str, Any] = {}

    def _wanted(self) -> int:
        return max(self._k, _CANDIDATES) if self._relevance.has_model else self._k

    def states_already(self, values: dict[str, list[Any]]) -> bool:
        """Whether the best passage with no filter has, and spells, a value of each key."""
        found = self._search(self._question, "question", {}, self._wanted()).passages
        scores = self._relevance(list(map(str, found)))
        best = found[scores.index(max(scores))]
        spelt = (
            {key: [value for value in some if terms.mentions(str(best), str(value))]}
            for key, some in values.items()
        )
        return all(set(tags_of(one)) & set(tags_of(best.metadata)) for one in spelt)

    def begin(self, filters: dict[str, Any]) -> None:
        """Search for the question itself, with the filters that it states."""
        wanted = self._wanted()
        found = self._search(self._question, "question", filters, wanted)
        # A filter that fills the context alone, as a year may and a title cannot, binds them all.
        if found.filters and len(found.passages) >= self._k:
            self._binding = found.filters
            self._written.append(self._named())
        elif found.filters:
            self._written.append(replace(found, origin="filter", weight=_MAIN_WEIGHT))
            found = self._search(self._question, "question", {}, wanted)
        weight = _OTHER_WEIGHT if self._relevance.has_model else _MAIN_WEIGHT
        self._written.insert(0, replace(found, weight=weight))

    def add(self, query: str, origin: str, filters: dict[str, Any]) -> None:
        self._written.append(self._search(query, origin, {**self._binding, **filters}, self._k))

    def searches(self) -> list[Search]:
        """Those so far, then the reranker's order of what they found, the links, and the names."""
        searches = list(self._written)
        if self._relevance.has_model:
            pool = list({p.id: p for one in searches for p in one.passages}.values())
            scores = self._relevance(list(map(str, pool)))
            scored = (replace(p, score=score) for p, score in zip(pool, scores, strict=True))
            ranked = sorted(scored, key=lambda passage: -passage.score)
            searches.append(Search(self._question, "reranker", {}, {}, ranked, _MAIN_WEIGHT))
        searches += list(self._links(searches)) if self._follow_links else []
        return searches + list(self._names(searches))

    def _search(self, query: str, origin: str, filters: dict[str, Any], k: int) -> Search:
        """Filters that match nothing together are dropped, the last first, until something does."""
        applied = dict(filters)
        while not (found := once(_found, self._store, query, k, applied)) and applied:
            applied = dict(list(applied.items())[:-1])
        relaxed = {key: value for key, value in filters.items() if key not in applied}
        return Search(query, origin, applied, relaxed, found, _OTHER_WEIGHT)

    def _named(self) -> Search:
        """The passages whose titles the question names, which no filter may hide."""
        found = self._search(self._question, "title", {}, self._k)
        titled = (p for p in found.passages if p.metadata.get("title"))
        named = [p for p in titled if terms.mentions(self._question, str(p.metadata["title"]))]
        return replace(found, passages=named, weight=_TITLE_WEIGHT)

    def _links(self, searches: Sequence[Search]) -> Iterator[Search]:
        """A second hop: the new names in a best passage, with what it leaves of the question.

        The passage on a book names its author, whom no query written beforehand could know.
        """
        for passage, weight in zip(
            fused(searches, len(_LINK_WEIGHTS)), _LINK_WEIGHTS, strict=False
        ):
            known = f"{self._question} {passage.heading}".lower()
            entities = terms.entities(passage.text)
            names = [name for name in entities if name[0].isalpha() and name.lower() not in known]
            words = terms.key_words(self._question)
            unmet = [word for word in words if word.lower() not in str(passage).lower()]
            if names and terms.has_names(passage.text):
                query = " ".join([*names[:_NAMES_IN_A_LINK], *unmet])
                found = self._search(query, "link", self._binding, _PASSAGES_OF_A_LINK + 1)
                others = [other for other in found.passages if other.id != passage.id]
                yield replace(
                    found, passages=others[:_PASSAGES_OF_A_LINK], weight=weight, start=passage
                )

    def _names(self, searches: Sequence[Search]) -> Iterator[Search]:
        """A search for each of the question's names that the best passages lack."""
        absent = absent_names(self._question, fused(searches, self._k))
        for name in [name for name in absent if name[0].isalpha()][:_NAMES_IN_A_LINK]:
            found = self._search(name, "name", self._binding, _PASSAGES_OF_A_LINK)
            having = [p for p in found.passages if name not in absent_names(self._question, [p])]
            yield replace(found, passages=having[:1], weight=_NAME_WEIGHT)


def _found(store: Searchable, query: str, k: int, filters: dict[str, Any]) -> list[Passage]:
    return list(store.search(query, k=k, filters=filters or None))


def stored(store: Searchable, query: str, values: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """The keys under which some passage has one of the values."""
    return {k: some for k, some in values.items() if once(_found, store, query, 1, {k: some})}


def fused(searches: Sequence[Search], k: int) -> Passages:
    """Each text once, by its weighted reciprocal ranks. Ties keep the searches' order."""
    scores: defaultdict[str, float] = defaultdict(float)
    passages: dict[str, Passage] = {}
    for one in searches:
        for rank, passage in enumerate(one.passages, 1):
            scores[str(passage)] += one.weight / rank
            passages.setdefault(str(passage), passage)
        if one.start:  # or a link would lift what it finds above the passage that it came from
            scores[str(one.start)] += one.weight
    best = sorted(passages, key=lambda text: -scores[text])[:k]
    return Passages(replace(passages[text], score=scores[text]) for text in best)
