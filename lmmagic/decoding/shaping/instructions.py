"""Says a hole's shape in few words. Raw JSON Schema makes small models invent optional values."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lmmagic.constraints.shapes import HoleShape
from lmmagic.constraints.spans import MARK

MOST_OPTIONS = 256  # that are listed, and compared as wholes
_MOST_LISTED_IN_A_FIELD = 32
_DEEPEST = 4
_MAPPING = "{string: "
_BOUNDS = {
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
}
_FORMATS = {"date": "YYYY-MM-DD", "time": "HH:MM", "date-time": "YYYY-MM-DDTHH:MM"}
_INVENTING = re.compile(
    r"\b(invent|imagine|make up|made-up|come up|think up|generate|fictional|random|suggest)\b"
    r"|\b(create|write|design) an?\b(?! json)",
    re.IGNORECASE,
)


def asks_to_invent(request: str) -> bool:
    """Whether the program's own words ask for a value that no text holds."""
    return bool(_INVENTING.search(request))


def names_all(text: str, options: Sequence[str]) -> bool:
    text = _folded(text)
    return all(re.search(rf"(?<!\w){re.escape(_folded(o).strip())}(?!\w)", text) for o in options)


def _folded(text: str) -> str:
    """A lone letter keeps its case, since the option "A" is not the article."""
    return re.sub(r"\w{2,}", lambda word: word[0].casefold().replace("_", " "), text)


def instruction(shape: HoleShape, prompt: str, is_invented: bool) -> str:
    """What the model must be told that the prompt does not say. It may be nothing."""
    match shape.kind:
        case "options" if shape.names and len(shape.options) <= MOST_OPTIONS:
            named = zip(shape.names, shape.options, strict=True)
            return (
                f"Answer with one of: {', '.join(f'{name} ({option})' for name, option in named)}"
            )
        case "options" if 1 < len(shape.options) <= MOST_OPTIONS:
            joint = "; " if any("," in option for option in shape.options) else ", "
            listing = joint.join(option.strip() for option in shape.options)
            return "" if names_all(prompt, shape.options) else f"Answer with one of: {listing}"
        case "int" | "float" | "decimal" if len(bounds := _bounds(shape.schema or {})) > 1:
            return f"Answer with a number that is {' and '.join(bounds)}."
        case "span":
            return "Answer with words copied from the text."
        case "json" if shape.schema:
            return _json(shape.schema, is_invented)
        case "call":
            (tool,) = shape.tools
            purpose = f"Give the arguments for {tool['name']}. {tool['description']}".strip()
            return f"{purpose}\n{_json(tool['parameters'], False)}"
        case "tools":
            listing = "\n".join(map(_tool, shape.tools))
            call = '{"name": the tool, "arguments": {...}}'
            return f"You can call these tools:\n{listing}\nReply with a call as JSON: {call}"
    return ""


def _tool(tool: Mapping[str, Any]) -> str:
    return f"- {tool['name']} {Form(tool['parameters']).text} {tool['description']}".strip()


def _json(schema: Mapping[str, Any], is_invented: bool) -> str:
    form = Form(schema)
    # Shown the form of a dict, a small model takes "string" for its key.
    if schema.get("type") == "object" and form.text.startswith(_MAPPING):
        each = form.text.removeprefix(_MAPPING).removesuffix(", ...}")
        return f"Reply with a JSON object that maps each name to its {each}."
    sentences = ["Reply with JSON of this form."]
    if form.has_optional and not is_invented:
        sentences.append("Use null where the text does not say.")
    return f"{' '.join(sentences)}\n{form.text}"


def _bounds(schema: Mapping[str, Any]) -> list[str]:
    return [f"{words} {schema[keyword]}" for keyword, words in _BOUNDS.items() if keyword in schema]


def resolved(schema: Any, root: Mapping[str, Any]) -> dict[str, Any]:
    """The schema with its local `$ref` and its `allOf` merged in, as far as words need."""
    if not isinstance(schema, dict):
        return {}
    target: Any = root if str(schema.get("$ref")).startswith("#") else {}
    for name in str(schema.get("$ref")).split("/")[1:]:
        target = target.get(name, {}) if isinstance(target, dict) else {}
    merged: dict[str, Any] = {}
    for part in (target, *(resolved(part, root) for part in schema.get("allOf", ())), schema):
        if isinstance(part, dict):
            properties = merged.get("properties", {}) | part.get("properties", {})
            required = [*merged.get("required", ()), *part.get("required", ())]
            merged |= part | (
                {"properties": properties, "required": required} if properties else {}
            )
    return merged


def branches(schema: Any, root: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """One schema for each type that a value may have."""
    schema = resolved(schema, root)
    if "properties" not in schema and (some := schema.get("anyOf") or schema.get("oneOf")):
        yield from (resolved(one, root) for one in some)
    elif isinstance(schema.get("type"), list):
        yield from (schema | {"type": name} for name in schema["type"])
    else:
        yield schema


class Form:
    """A schema as JSON with types in place of values.

    Descriptions are comments. On lines of their own, a small model takes them for the values.
    """

    def __init__(self, root: Mapping[str, Any]) -> None:
        self._root = root
        self.has_optional = False
        self.text = self._either(root, 0)

    def _either(self, schema: Any, depth: int, is_optional: bool = False) -> str:
        kinds = [self._one(branch, depth) for branch in branches(schema, self._root)]
        kinds = list(dict.fromkeys([*kinds, *["null"] * is_optional]))
        self.has_optional |= "null" in kinds
        return " or ".join(kinds)

    def _one(self, schema: dict[str, Any], depth: int) -> str:
        values = [schema["const"]] if "const" in schema else schema.get("enum", ())
        if 0 < len(values) <= _MOST_LISTED_IN_A_FIELD:
            return " or ".join(json.dumps(value, ensure_ascii=False) for value in values)
        if depth < _DEEPEST and schema.get("properties"):
            return f"{{{', '.join(self._fields(schema, depth + 1))}}}"
        if depth < _DEEPEST and "prefixItems" in schema:
            return f"[{', '.join(self._either(item, depth + 1) for item in schema['prefixItems'])}]"
        if depth < _DEEPEST and schema.get("items"):
            return f"[{self._either(schema['items'], depth + 1)}, ...]"
        if depth < _DEEPEST and isinstance(each := schema.get("additionalProperties"), dict):
            return f"{_MAPPING}{self._either(each, depth + 1)}, ...}}"
        facts = [_FORMATS.get(name := schema.get("format", ""), name), *_bounds(schema)]
        remark = ", ".join(filter(None, facts)) if MARK not in schema else ""
        return str(schema.get("type", "any")) + (f" ({remark})" if remark else "")

    def _fields(self, schema: dict[str, Any], depth: int) -> Iterator[str]:
        for key, field in schema["properties"].items():
            kinds = self._either(field, depth, key not in schema.get("required", ()))
            enums = [way for way in branches(field, self._root) if "$ref" in way and "enum" in way]
            targets = [resolved({"$ref": way["$ref"]}, self._root) for way in enums]
            said = (one.get("description") for one in (field, *targets) if isinstance(one, dict))
            if description := "; ".join(filter(None, said)):
                kinds += f" /* {' '.join(description.split())} */"
            yield f"{json.dumps(key, ensure_ascii=False)}: {kinds}"
