"""Small models that judge a text against a question: a reranker, a reader and a verifier."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

from lmmagic.models import hub
from lmmagic.models.embedding import loading

DEFAULT_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
DEFAULT_READER = "deepset/roberta-base-squad2"
DEFAULT_VERIFIER = "google/flan-t5-base"
DEFAULT_JUDGES = (DEFAULT_RERANKER, DEFAULT_READER, DEFAULT_VERIFIER)
_PAIRS_AT_ONCE = 4  # on a CPU, padding costs more than a larger batch saves
_WINDOW = 512  # tokens
_LONGEST_ANSWER = 40  # tokens
_ANSWERS = 12
_LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
_ENTAILMENT = (
    "{text}\n\nBased on the paragraph above, {question}\n"
    "OPTIONS:\n- yes\n- it is not possible to tell\n- no"
)
_LEAN_TO_YES = 1.5  # logits, measured on questions that are half yes and half no

# A logit for each text: how well it answers the question.
Reranker = Callable[[str, list[str]], list[float]]
# The text's likeliest answers, best first, each with the logits by which it beats having none.
Reader = Callable[[str, str], list[tuple[str, float]]]


@cache
def reranker(name: str) -> Reranker:
    import torch
    from sentence_transformers import CrossEncoder

    folder = hub.judge_folder(name)
    with loading("reranker", name):
        model = CrossEncoder(folder, local_files_only=True, activation_fn=torch.nn.Identity())

    def scores(question: str, texts: list[str]) -> list[float]:
        pairs = [(question, text) for text in texts]
        found = model.predict(pairs, batch_size=_PAIRS_AT_ONCE, show_progress_bar=False)
        return [float(score) for score in found]

    return scores


@cache
def reader(name: str) -> Reader:
    """For a model that was trained as on SQuAD 2, where the first token stands for no answer."""
    import torch
    from transformers import AutoModelForQuestionAnswering, AutoTokenizer

    folder = hub.judge_folder(name)
    with loading("reader", name):
        tokenizer = AutoTokenizer.from_pretrained(folder, **_LOCAL)
        model = AutoModelForQuestionAnswering.from_pretrained(folder, **_LOCAL).eval()

    def best(question: str, text: str) -> list[tuple[str, float]]:
        limits = {"truncation": True, "max_length": _WINDOW}
        read = tokenizer(question, text, return_tensors="pt", return_offsets_mapping=True, **limits)
        offsets = read.pop("offset_mapping")[0].tolist()
        with torch.inference_mode():
            output = model(**read)
        scores = output.start_logits[0, :, None] + output.end_logits[0]
        in_text = torch.tensor([part == 1 for part in read.sequence_ids(0)])
        allowed = (in_text[:, None] & in_text).triu().tril(_LONGEST_ANSWER)
        margins = (scores - scores[0, 0])[allowed]
        order = margins.argsort(descending=True)[:_ANSWERS]
        spans = zip(allowed.nonzero()[order].tolist(), margins[order].tolist(), strict=True)
        return [(text[offsets[a][0] : offsets[b][1]], margin) for (a, b), margin in spans]

    return best


@cache
def verifier(name: str) -> Reader:
    """A reader of yes-or-no questions: an instruction-tuned encoder-decoder such as FLAN-T5."""
    import torch
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    folder = hub.judge_folder(name)
    # transformers warns of FLAN-T5's untied output weights, which it loads correctly.
    logger = logging.getLogger("transformers.modeling_utils")
    logger.addFilter(lambda record: "we will NOT tie them" not in record.getMessage())
    with loading("verifier", name):
        tokenizer = AutoTokenizer.from_pretrained(folder, truncation_side="left", **_LOCAL)
        model = AutoModelForSeq2SeqLM.from_pretrained(folder, **_LOCAL).eval()
    spellings = [["yes", "Yes"], ["no", "No"], ["it", "It"]]  # each option's first token
    options = [[tokenizer.encode(s, add_special_tokens=False)[0] for s in two] for two in spellings]
    start = torch.tensor([[model.config.decoder_start_token_id]])

    def verdicts(question: str, text: str) -> list[tuple[str, float]]:
        prompt = _ENTAILMENT.format(text=text, question=question)
        read = tokenizer(prompt, return_tensors="pt", truncation=True, max_length=_WINDOW)
        with torch.inference_mode():
            logits = model(**read, decoder_input_ids=start).logits[0, 0]
        yes, no, untold = logits[torch.tensor(options)].logsumexp(1).tolist()
        return [("yes" if yes - no > _LEAN_TO_YES else "no", max(yes, no) - untold)]

    return verdicts
