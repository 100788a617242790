import datetime

import pydantic
import pytest

import lmmagic
from lmmagic import ToolCall, Tools
from tests.constraints.writing import run_typed, value

SENT = []


def send(to: str, /, on: datetime.date, copies: int = 1):
    """Send a letter.

    Args:
        to: Who gets it.
    """
    SENT.append((to, on, copies))
    return "sent"


def now():
    """The time."""


def test_a_function_is_called_only_by_run():
    SENT.clear()
    call = value(send, '{"on": "3 March 2026", "copies": null, "to": "Ada"}')
    day = datetime.date(2026, 3, 3)
    assert call == ToolCall("send", {"to": "Ada", "on": day}) and SENT == []
    assert call.run() == "sent" and [("Ada", day, 1)] == SENT


def test_the_model_chooses_a_tool(tmp_path):
    result = run_typed(Tools(send, now), '{"name": "now", "arguments": {}}')
    assert ToolCall("now", {}) == result.X
    result.save(tmp_path / "call.json")
    assert lmmagic.load(tmp_path / "call.json").X == {"name": "now", "arguments": {}}
    calls = value(list[Tools(now, send)], '[{"name": "now", "arguments": {}}]')
    assert calls == [ToolCall("now", {})]


def test_a_tool_describes_itself():
    (tool,) = Tools(send)
    assert (tool.name, tool.description) == ("send", "Send a letter.")
    assert tool.parameters["required"] == ["to", "on"]
    assert tool.parameters["properties"]["to"]["description"] == "Who gets it."


def test_a_tool_given_as_a_dict():
    parameters = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    tools = Tools({"name": "a.b", "description": "", "parameters": parameters})
    call = value(tools, '{"name": "a.b", "arguments": {"n": 2}}')
    assert call == ToolCall("a.b", {"n": 2})
    with pytest.raises(lmmagic.LMMagicError, match="no function"):
        call.run()


@pytest.mark.parametrize("make", [lambda: list[send], lambda: pydantic.create_model("M", f=send)])
def test_a_function_within_a_type_is_never_called(make):
    SENT.clear()
    with pytest.raises(lmmagic.ConstraintError, match=r"Tools\(send\)"):
        value(make(), "")
    assert SENT == []
