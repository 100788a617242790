"""Names the cause and the fix of a beginner's slip, where Python says only that it is wrong."""

from __future__ import annotations

import re
from collections.abc import Collection

from lmmagic.errors import did_you_mean

BRACES = "For plain braces write {{ and }}."
_STRING = re.compile(r""""(?:\\.|[^\\"])*"|'(?:\\.|[^\\'])*'""")
_LOOKED_AT = 1000  # characters of a row
_DECODER = r"(argmax|sample|vote|smc|beam\w*|var|best_k)"
_CHECK = r"(assert|suggest)"
_INNER_QUOTE = (
    "A quote inside this string ends it. Write \\\" for it, or use 'single quotes' outside."
)
_QUOTE_IT = 'This is read as Python. A prompt goes in quotes, as in "Text [X]", and a note after #.'

# Each pattern is matched at the start of a row in which every string has become "". The first wins.
_CAUSES = [
    (r"%%", "A cell has one magic, on its first line. Put this one in a cell of its own."),
    (r"[%!]\w", "A line magic or a shell command needs a cell of its own."),
    (r"//|/\*|--", "A note begins with #."),
    (
        r".*\b(where|and) distribution\b",
        "A distribution stands in place of where, and alone: distribution X in [...].",
    ),
    (r"(and|or)\b", "A where ends with its line. End the line above with \\ to go on here."),
    (r"(Assert|Suggest|ASSERT|SUGGEST)\s+[^(\s]", "Write assert and suggest in lower case."),
    (r"su[gj]+e?s+t\w*(?<!suggest)\s+\w", "There is no such keyword. Did you mean suggest?"),
    (rf'{_CHECK}\b[^,]*[\w)\]]\s+f?""$', "Put a comma between the condition and its message."),
    (rf"{_DECODER}(\(.*\))?\s*:", "A decoder takes no colon."),
    (rf"{_DECODER}\s+\w+\s*=", "A decoder's arguments go in parentheses, as in sample(n=3)."),
    (r'\w?""\s*,\s*(where|distribution)\b', "Drop the comma after the string."),
    (rf'\w?"".*\s{_CHECK}\b', "An assert or a suggest goes on a line of its own."),
    (r'\w?""\s+(if|when|with)\b(?!.*\belse\b)', "A condition on a hole begins with where."),
    (r'\w?""\s+\w+(\(| (in|not) |[. ]*[=<>!])', "Put where between the string and its condition."),
    (r'\w?""(?!\s*(where|distribut\w+)\b)[^"]*""', _INNER_QUOTE),
    (r".*(&&|\|\||\s(AND|OR|NOT|IN)\s)", "Python's words are and, or, not and in, in lower case."),
    (r".*=[<>]", "Write <= or >=."),
    (
        rf"(.*\bwhere|{_CHECK})\s([^(]*|.*\) )[^=!<>:]?(?<![=!<>:])=(?!=)",
        "To compare, write == and not =.",
    ),
    (r".*\bwhere\b.*:$", "A where takes no colon."),
    (r".*(STOPS_\w+|REGEX)\(\w+,\s*[^\w\s\"[(]", 'Put the text in quotes, as in STOPS_AT(X, ".").'),
    (r'\w?""(?!\s*(where|distribut\w+)\b)\s*\w', "Only where or distribution can follow a prompt."),
    (r"\{:\w+\}", _QUOTE_IT),
    (r".*\\.", "Nothing can follow a \\ on its line."),
    (r'.*[\w"]\. [\w"]', "Write a comma for this full stop."),
]
_PROSE = re.compile(
    r"(?!(for|if|elif|while|with|from|import|def|class|return|assert|suggest)\b)"
    r"[^\W\d]\w*[,:]? +\w[^=]*$"
)
_ROLES = ("system", "user", "assistant")
_USUAL_NAMES = {
    **dict.fromkeys(("length", "size", "count"), "len"),
    **dict.fromkeys(("string", "text"), "str"),
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "true": "True",
    "false": "False",
    **{name: name for name in ("len", "int", "float", "str", "bool", "list")},
}


def of_syntax(row: str, python_says: str) -> str:
    """For a row that Python's parser refuses."""
    row = row.strip()[:_LOOKED_AT]
    bare = _STRING.sub('""', row).partition("#")[0].rstrip()
    cause = next((cause for pattern, cause in _CAUSES if re.match(pattern, bare)), None)
    if cause == _INNER_QUOTE and '{"' in row:
        return f"{cause} {BRACES}"
    if python_says == "unexpected indent":
        return cause or "This line is indented, but no line above opens a block. Move it left."
    if python_says.startswith("invalid") and _PROSE.match(bare):
        return cause or _QUOTE_IT
    if python_says.startswith("unindent"):
        return "This line is not indented like any line above it. Align it with its block."
    if python_says == "invalid syntax":
        return cause or "Something is missing or extra here. Look for an and, in, < or comma."
    return cause or python_says + "." * (python_says[-1] not in ".?")


def of_unclosed_string(row: str, following: str) -> tuple[str, int | None]:
    """The message, and the column that it is about if that is not the last quote's."""
    row, quote = row[:_LOOKED_AT], next((c for c in row if c in "\"'"), '"')
    first = row.partition(quote)[2].partition(quote)[0]
    if re.match(r"\s*(\{:\w+\}|[^\"'=(]*\[\w+(: .+)?\](\\n)?[\"'])", row):
        return f"This string is never opened. Put {quote} here.", len(row) - len(row.lstrip())
    if re.match(r"[^\"']*('[^']*\]\" |'[^'\"]*\"[:,)\]]*$)", row):
        return "This string begins with ' and ends with \". Use one kind.", row.index("'")
    if clause := re.search(r"(?<=\S) +(where|distribution) ", first) if "]" in first else None:
        column = row.index(quote) + 1 + clause.start()
        return f"This string is never closed. Put {quote} here, before {clause[1]}.", column
    if quote == "'" and (apostrophe := re.search(r"\w'\w", row[row.index(quote) :])):
        column = row.index(quote) + apostrophe.start() + 1
        return 'This apostrophe ends the string. Use "double quotes" around it.', column
    if quote not in row.partition(quote)[2] and following.count(quote) % 2:
        return (
            "This string is never closed on its line. Write \\n for a line break, or use triple "
            "quotes. If the program is itself in a Python string, make that one raw: r'...'."
        ), None
    return (
        f"This string is never closed. End it with {quote}, or write \\{quote} for a quote.",
        None,
    )


def of_unknown_name(name: str, known: Collection[str], is_placeholder: bool) -> str:
    if is_placeholder and name in _ROLES:
        return f" A role tag begins with a colon: {{:{name}}}."
    if name == "suggest":
        return ' It takes no parentheses: suggest condition, "message".'
    if is_placeholder:
        return did_you_mean(name, known) or f" Give it a value first. {BRACES}"
    usual = _USUAL_NAMES.get(name.lower())
    if hint := f" Did you mean {usual}?" if usual else did_you_mean(name, known):
        return f"{hint} If not, define it first."
    return " Define or import it first, or put it in quotes if it is text."


def of_braces(name: str) -> str:
    return f"Braces insert a variable only inside a prompt's string. Here write plain {name}."


def of_attribute(hole: str, value: object, name: str) -> str:
    """For a method of another language's strings and lists."""
    usual = {"length": "len({})", "size": "len({})", "len": "len({})", "trim": "{}.strip()"}
    usual |= dict.fromkeys(("contains", "includes"), '"..." in {}')
    hint = (
        f" Write {usual[name].format(hole)}." if name in usual else did_you_mean(name, dir(value))
    )
    return f"{hole} is {'text' if isinstance(value, str) else 'a list'}, and has no .{name}.{hint}"


def misspelt_role(role: str) -> str:
    """Any role is allowed, so this is for a warning. It is empty if the role looks meant."""
    is_own = role in _ROLES or not role.isalpha() or role.startswith(_ROLES)
    return "" if is_own else did_you_mean(role, _ROLES)
