"""Tab completion in our cells: options, operators, holes and notebook variables."""

from __future__ import annotations

import glob
import os.path
import re
from collections.abc import Mapping
from typing import Any

from IPython.core.completer import CompletionContext, SimpleCompletion, context_matcher

from lmmagic.assertions.handlers import REPAIRS
from lmmagic.models import registry
from lmmagic.notebook.help import TOPICS
from lmmagic.notebook.options import FLAGS, LM_COMMANDS, VIEWS

_CELL = re.compile(r"(?:\s*#.*\n)*\s*%%(?:lmql|assert)(?!\S)")
_LM = re.compile(r"\s*(?:\w+\s*=\s*)?%lm\s")
# The cell is unfinished while it is being typed, so the parser cannot be asked.
_STRING = re.compile(r'''#.*|("""|\'\'\'|"|')((?:\\[\s\S]|(?!\1)[^\\])*)(\1|\Z)''')
_HOLE = re.compile(r"\[\[|\[(?:@[\w.]+(?:\(.*?\))?\s+)*([^\W\d]\w*)\s*[\]:]")
_ASSIGNED = re.compile(r"(?m)^\s*(?:for\s+(\w+)\s+in\b|(\w+)\s*=(?!=))")
_MODEL_NAME = re.compile(r"[\w.-]+/[\w.-]+|\S+\.gguf|https?://\S+")
_KEYWORDS = ("where", "distribution", "assert", "suggest", "from")
_ROLES = ("system", "user", "assistant")
_TYPES = ("int", "float", "bool", "str")

Offers = dict[str, str]  # each word's kind


def matcher_for(shell: Any) -> Any:
    @context_matcher(identifier="lmmagic", priority=100)  # type: ignore[untyped-decorator]
    def complete(context: CompletionContext) -> Any:
        *above, line = context.full_text.split("\n")[: context.cursor_line + 1]
        before = "\n".join([*above, line[: context.cursor_position]])
        words, is_all = offers(before, context.full_text, shell.user_ns)
        # IPython's own token stops at a hyphen, and runs on through a dot.
        fragment = re.split(r"\s" if _is_header(before) else r"[^\w.]", before)[-1]
        found = [SimpleCompletion(w, type=k) for w, k in words.items() if w.startswith(fragment)]
        return {"completions": found, "suppress": is_all, "matched_fragment": fragment}

    return complete


def offers(before: str, cell: str, variables: Mapping[str, Any]) -> tuple[Offers, bool]:
    """The words that can stand after `before`, and whether Python's own should be left out."""
    names = {name: "instance" for name in variables if not name.startswith("_")}
    if _is_header(before):
        return _options(before.rpartition("\n")[2], variables, names)
    if not (header := _CELL.match(before)):
        return {}, False
    from lmmagic.language.names import OPERATORS
    from lmmagic.language.sections import DECODERS

    strings = (string[2] or "" for string in _STRING.finditer(cell, header.end()))
    holes = {name: "property" for text in strings for name in _HOLE.findall(text) if name}
    names |= {looped or assigned: "instance" for looped, assigned in _ASSIGNED.findall(cell)}
    body = before[header.end() :].partition("\n")[2]
    *_, last = None, *_STRING.finditer(body)
    if last and last.end() == len(body) and not last[3]:
        return _in_string(last[2] or "", holes, names)
    keywords = dict.fromkeys([*_KEYWORDS, *DECODERS], "keyword")
    return names | keywords | dict.fromkeys(OPERATORS, "function") | holes, False


def _is_header(before: str) -> bool:
    header = _CELL.match(before)
    is_first_line = header and re.fullmatch(r"[ \t].*", before[header.end() :])
    return bool(is_first_line or _LM.match(before.rpartition("\n")[2]))


def _options(line: str, variables: Mapping[str, Any], names: Offers) -> tuple[Offers, bool]:
    *_, previous, typed = re.split(r"\s+", line)
    loaded = [model.name for model in registry.loaded_models()]
    if previous == "unload":
        return dict.fromkeys(loaded, "module"), True
    if previous in ("--model", "model"):
        known = dict.fromkeys([registry.DEFAULT_MODEL, *loaded, "random"], "module")
        held = {name: "instance" for name in names if _is_model(variables[name], known)}
        return known | held | dict.fromkeys(_model_paths(typed), "path"), True
    if previous in ("--over", "--out"):
        return names, True
    values = {
        "--view": VIEWS,
        "--repair": REPAIRS,
        "--seed": (),
        "--retries": (),
        "--thinking": (),
        "help": TOPICS,
    }
    words = LM_COMMANDS if previous.endswith("%lm") else values.get(previous, FLAGS)
    return dict.fromkeys(words, "param"), True


def _is_model(value: Any, known: Offers) -> bool:
    if isinstance(value, str):
        return value in known or bool(_MODEL_NAME.fullmatch(value))
    return any(value is model for model in registry.loaded_models()) or (
        type(value).__module__.startswith("lmmagic.models")
    )


def _model_paths(typed: str) -> list[str]:
    """GGUF files, and the folders that hold a model or that the user has begun to type."""
    paths = glob.glob(f"{glob.escape(typed)}*")
    folders = (
        p for p in paths if os.path.isdir(p) and (typed or os.path.exists(f"{p}/config.json"))
    )
    return [*(p for p in paths if p.endswith(".gguf")), *(f"{folder}/" for folder in folders)]


def _in_string(text: str, holes: Offers, names: Offers) -> tuple[Offers, bool]:
    text = text.replace("{{", "").replace("[[", "")
    if re.search(r"\{\s*:\s*\w*\Z", text):
        return dict.fromkeys(_ROLES, "keyword"), True
    if re.search(r"\{[^}]*\Z", text):
        return names | holes, True
    if re.search(r"\[[^\]]*:[^\]]*\Z", text):
        return dict.fromkeys(_TYPES, "class") | names, True
    return (holes, True) if re.search(r"\[\w*\Z", text) else ({}, False)
