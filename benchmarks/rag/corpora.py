"""HotpotQA, PubMedQA and a few everyday documents as pooled passages and questions."""

from __future__ import annotations

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dspy

HELD_OUT_FROM = 20  # earlier questions are not scored, and teach the compiled pipeline


@dataclass(frozen=True)
class Corpus:
    documents: list[dict[str, Any]]
    examples: list[dspy.Example]
    schema: dict[str, Any]
    key: str  # the field of a document by which an example names its supporting passages


def _example(question: str, answer: str, supporting: list[str]) -> dspy.Example:
    return dspy.Example(question=question, answer=answer, supporting=supporting).with_inputs(
        "question"
    )


def hotpotqa(data: Path) -> Corpus:
    rows = [json.loads(line) for line in (data / "hotpotqa.jsonl").read_bytes().splitlines()]
    return Corpus(
        [{"title": title, "text": "".join(text)} for row in rows for title, text in row["context"]],
        [_example(r["question"], r["answer"], [t for t, _ in r["supporting_facts"]]) for r in rows],
        {"properties": {"title": {"type": "string", "description": "the name of the subject"}}},
        "title",
    )


def everyday() -> Corpus:
    """An example whose answer is empty should be refused."""
    scored = tomllib.loads(Path(__file__).with_name("everyday.toml").read_text("utf-8"))["scored"]
    documents = [{"title": title, "text": text} for title, text in scored["passages"].items()]
    return Corpus(
        documents, [_example(*pair, []) for pair in scored["questions"].items()], {}, "title"
    )


def pubmedqa(data: Path) -> Corpus:
    """Each section of an abstract is a passage, and a question needs all of its own."""
    documents, examples = [], []
    for key, row in json.loads((data / "pubmedqa.json").read_bytes()).items():
        ids = [f"{key}-{number}" for number in range(len(row["CONTEXTS"]))]
        sections = zip(ids, row["CONTEXTS"], strict=True)
        documents += [{"id": id, "text": text, "topic": row["MESHES"]} for id, text in sections]
        examples.append(_example(row["QUESTION"], row["final_decision"], ids))
    topic = {"type": "string", "description": "the disease or treatment"}
    return Corpus(documents, examples, {"properties": {"topic": topic}}, "id")
