"""Writes the Lark grammar for a tree of JSON values.

llguidance's own `%json` fixes the order of keys. Here a rule's parameter holds one bit for each key
that has been written, so any order takes a grammar of linear size.

The lexer is greedy and never backtracks. So no lexeme has a comma or a space in its middle, where
the end of the value might be meant.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Literal

from lmmagic.constraints import json_scalars, numerals, patterns
from lmmagic.constraints.json_reading import fits, is_quotable, string_syntax
from lmmagic.constraints.json_tree import Array, Choice, Constants, Node, Number, Object, String
from lmmagic.constraints.setting import Setting
from lmmagic.constraints.spans import Copied

Place = Literal["alone", "item"]  # in a list, a comma may as well begin the next item
_BITS = 64
_GAP = r"( |\r?\n[ \t]{0,48})?"  # bounded, since small models loop on white space
_LEXEMES = rf"""
OPEN_OBJECT: /\{{{_GAP}/
CLOSE_OBJECT: /{_GAP}\}}/
OPEN_ARRAY: /\[{_GAP}/
CLOSE_ARRAY: /{_GAP}\]/
COMMA: / ?,{_GAP}/
COLON: / ?: ?/
STRING: /"([^"\\\x00-\x1f\x7f]|\\["\\\x2fbfnrt]|\\u([0-9a-cA-Ce-fE-F][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{{2}}|\\u[dD][89abAB][0-9a-fA-F]{{2}}\\u[dD][c-fC-F][0-9a-fA-F]{{2}})*"/
"""  # noqa: E501
_WHOLE = (
    "(0{0,3}[1-9][0-9]{0,39}|0{1,3})"  # in a list, the groups of 1,000 are items to the grammar
)
_QUOTE = '"\\""'


def grammar_of(tree: Choice, setting: Setting) -> str:
    """The body of a rule, and then the rules that it needs."""
    writer = _Writer(setting)
    return "\n".join([writer.choice(tree), *writer.rules, _LEXEMES])


class _Writer:
    def __init__(self, setting: Setting) -> None:
        self.rules: list[str] = []
        self._setting = setting
        self._names: dict[object, str] = {}

    def _name(self, key: object, stem: str) -> str:
        return self._names.setdefault(key, f"{stem}{len(self._names)}")

    def _shared(self, body: str, stem: str = "T") -> str:
        """A terminal, or a rule if the stem is in lower case. Equal ones are compiled once."""
        if body not in self._names:
            self.rules.append(f"{self._name(body, stem)}: {body}")
        return self._names[body]

    def choice(self, choice: Choice, place: Place = "alone", may_lack: bool = False) -> str:
        if (key := (choice, place, may_lack)) not in self._names:
            name = self._name(key, "v")
            ways = [way for node in choice.kinds for way in self._ways(node, place)]
            ways += ['"null"'] * may_lack
            is_nullable = any(isinstance(n, Constants) and None in n.values for n in choice.kinds)
            if (may_lack or is_nullable) and any(
                _has_syntax(node) or self._is_quotable(node) for node in choice.kinds
            ):
                ways.append(r'"\"\""')  # how many models say that the text has none
            self.rules.append(f"{name}: {' | '.join(dict.fromkeys(ways)) or patterns.NOTHING}")
        return self._names[key]

    def _ways(self, node: Node, place: Place) -> Iterator[str]:
        match node:
            case Constants(values):
                yield from self._constants(values)
            case Number():
                yield from self._number(node, place)
            case String() if syntax := string_syntax(node, self._setting):
                term = syntax.term(True) if isinstance(syntax, Copied) else syntax.pattern(0)
                if term != patterns.NOTHING:
                    yield self._shared(f"{_QUOTE} {term} {_QUOTE}")
            case String(rule):
                yield self._shared(rule, "s") if rule else "STRING"
            case Array() | Object():
                if node not in self._names:
                    name = self._name(node, "c")
                    body = (
                        self._array(node) if isinstance(node, Array) else self._object(node, name)
                    )
                    self.rules.append(f"{name}: {body}")
                yield self._names[node]

    def _constants(self, values: list[object]) -> Iterator[str]:
        if scalars := [value for value in values if not isinstance(value, list | dict)]:
            yield self._shared(_literals(scalars))
        for value in values:
            if isinstance(value, list):
                items = (next(self._constants([item])) for item in value)
                yield f"OPEN_ARRAY {' COMMA '.join(items)} CLOSE_ARRAY"
            elif isinstance(value, dict):
                pairs = (
                    f"{_literals([key])} COLON {next(self._constants([item]))}"
                    for key, item in value.items()
                )
                yield f"OPEN_OBJECT {' COMMA '.join(pairs)} CLOSE_OBJECT"

    def _number(self, node: Number, place: Place) -> Iterator[str]:
        numeral = numerals.Numeral(node.kind, self._setting)
        has_decimals = node.kind != "int" or self._setting.may_restate  # which are then rounded
        decimals = f"({numerals.DECIMALS})?" if has_decimals else ""
        exponent = "" if node.kind == "int" else f"({numerals.EXPONENT})?"
        sign = f"-?{numerals.CURRENCY}?"
        yield self._shared(node.rule, "n") if node.rule else f"/{sign}{_WHOLE}{decimals}{exponent}/"
        if node.rule and node.kind == "int" and has_decimals:
            yield f"{self._shared(node.rule, 'n')} /{numerals.DECIMALS}/"
        is_open = all(">" in one.comparison and one.bound <= numerals.SMALL for one in node.bounds)
        if place == "alone" and is_open:
            head = f"{numerals.CURRENCY}?" if node.rule else sign
            yield f"/{head}[1-9][0-9]{{0,2}}/ /,[0-9]{{3}}/{{0,5}} /,[0-9]{{3}}{decimals}/"
        copied = [t for t in numeral.copied if any(fits(node, r) for r in numeral.readings(t))]
        for text in copied:
            if place == "alone" or "," not in text:
                yield " ".join(map(patterns.literal, re.split("(?=[ ,])", text)))
        if self._is_quotable(node):
            term = patterns.both(
                [numeral.pattern(0), *(numeral.respelt(b, 0) for b in node.bounds)]
            )
            yield self._shared(f"{_QUOTE} {term} {_QUOTE}")

    def _is_quotable(self, node: Node) -> bool:
        return isinstance(node, Number) and is_quotable(node, self._setting)

    def _array(self, node: Array) -> str:
        first = [self.choice(item, "item") for item in node.first[: node.high]]
        if node.others and (node.high is None or node.high > len(first)):
            other = self.choice(node.others, "item")
            first = first or [other]
            most = None if node.high is None else node.high - len(first)
            body = _repeated(f"COMMA {other}", node.low - len(first), most)
        else:
            body = ""
        for index, item in reversed(list(enumerate(first))):
            body = f"({'COMMA ' if index else ''}{item} {body}){'' if index < node.low else '?'}"
        return f"OPEN_ARRAY {body} CLOSE_ARRAY"

    def _object(self, node: Object, name: str) -> str:
        """Required keys for which no bit is left come first, and in order."""
        fixed = list(dict.fromkeys([*node.first_keys, *node.required[_BITS:]]))
        required = [key for key in node.required if key not in fixed]
        free = [*required, *(key for key in node.members if key not in node.required)]
        tracked = free[:_BITS]
        pairs = {
            key: f"{_literals([key])} COLON {self.choice(value, may_lack=key not in node.required)}"
            for key, value in node.members.items()
        }
        loose = [*(pairs[key] for key in free[_BITS:]), *self._unnamed(node)]
        opening = f"OPEN_OBJECT {' COMMA '.join(pairs[key] for key in fixed)}"
        if not tracked:
            if not loose or node.high == len(fixed):
                return f"{opening} CLOSE_OBJECT"
            pair, low = f"({' | '.join(loose)})", node.low - len(fixed)
            more = _repeated(f"COMMA {pair}", low - 1, node.high and node.high - len(fixed) - 1)
            return (
                f"{opening} ({'COMMA' * bool(fixed)} {pair} {more}){'?' * (low < 1)} CLOSE_OBJECT"
            )
        bits = f"[0:{len(tracked)}]"
        may_close = f"is_ones([0:{len(required)}])" if required else "true"
        if node.low > len(required) and not loose:
            may_close = f"and({may_close}, bit_count_ge({bits}, {node.low - len(fixed)}))"
        may_go_on = "true" if loose else f"not(is_ones({bits}))"
        spare = "true"
        if node.high is not None and node.high < len(node.members):
            may_go_on = f"bit_count_lt({bits}, {node.high - len(fixed)})"
            optional = f"[{len(required)}:{len(tracked)}]"
            spare = f"bit_count_lt({optional}, {node.high - len(node.required)})"
        keys = [
            f"{pairs[key]} {name}_more::set_bit({bit}) %if "
            + (f"bit_clear({bit})" if key in node.required else f"and(bit_clear({bit}), {spare})")
            for bit, key in enumerate(tracked)
        ]
        keys += [f"{pair} {name}_more::_" for pair in loose]
        self.rules.append(f"{name}_key::_: " + "\n | ".join(keys))
        self.rules.append(
            f"{name}_more::_: COMMA {name}_key::_ %if {may_go_on} | CLOSE_OBJECT %if {may_close}"
        )
        if fixed:
            return f"{opening} {name}_more::0x0"
        filled = [] if node.high == 0 else [f"{name}_key::0x0"]
        return (
            f"{opening} ({' | '.join(filled + ['CLOSE_OBJECT'] * (not required and not node.low))})"
        )

    def _unnamed(self, node: Object) -> Iterator[str]:
        for pattern, value in node.others:
            key = ["STRING"]
            if pattern:
                key.append(f"({_QUOTE} {json_scalars.search_term(pattern)} {_QUOTE})")
            if node.members:
                key.append(f"~({_literals(list(node.members))})")
            yield f"{self._shared(' & '.join(key))} COLON {self.choice(value)}"


def _has_syntax(node: Node) -> bool:
    return isinstance(node, String) and bool(node.moment or node.source is not False)


def _literals(values: list[object] | list[str]) -> str:
    written = (json.dumps(value, ensure_ascii=False) for value in values)
    return f"/{'|'.join(map(patterns.escape, written))}/"


def _repeated(body: str, low: int, high: int | None) -> str:
    return "" if high == 0 else f"({body}){{{max(low, 0)},{'' if high is None else high}}}"
