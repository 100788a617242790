"""An embedder that needs no model, and a small corpus."""

import re
import zlib

import numpy as np

from lmmagic.rag import terms

BOOKS = [
    {
        "title": "Dracula",
        "text": "Dracula is a novel by Bram Stoker.",
        "year": 1897,
        "kind": "book",
    },
    {"title": "Bram Stoker", "text": "He was a writer who was born in Dublin.", "kind": "person"},
    {"title": "Emma", "text": "Emma is a novel by Jane Austen.", "year": 1815, "kind": "book"},
    {
        "title": "Jane Austen",
        "text": "She was a writer who was born in Steventon.",
        "kind": "person",
    },
    {"title": "Nosferatu", "text": "A silent film about a vampire.", "year": 1922, "kind": "film"},
]


def hashed_words(texts):
    vectors = np.zeros((len(texts), 64))
    for vector, text in zip(vectors, texts, strict=True):
        for word in re.findall(r"\w+", text.lower()):
            vector[zlib.crc32(word.encode()) % 64] += 1
    return vectors


def titles(passages):
    return [passage.metadata["title"] for passage in passages]


def shared_words(question, texts):
    """A reranker, from -5 for none of the question's key words to 7 for all of them."""
    words = terms.key_words(question)
    return [7 - 12 * len(terms.lacking(text, words)) / len(words) for text in texts]
