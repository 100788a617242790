"""Servers write the same types, on toys that play them."""

import dataclasses
import datetime as dt
import json
from typing import Annotated

import pytest

import lmmagic
from lmmagic import Span, ToolCall, Tools
from tests.constraints.test_tools import now, send
from tests.constraints.writing import insisting

TEXT = "Ada paid $1,250.00 in New York."


@dataclasses.dataclass
class Bill:
    payer: Annotated[str, Span]
    total: float
    due: dt.date | None = None


BILL = '{"due": "3 March 2026", "payer": "Ada", "total": 1,250.00}'
CALL = '{"name": "now", "arguments": {}}'


def run(url, annotation, prompt="{text}\\nA:", **options):
    return lmmagic.run(f'"{prompt}[X: T]"', model=url, T=annotation, text=TEXT, **options)


@pytest.mark.parametrize(
    ("annotation", "wanted", "expected"),
    [
        (float, " $1,250.00.", 1250),
        (int, " 5 metres", 5),
        (int, " 1, 2", 1),
        (dt.time, " 2:30 pm", dt.time(14, 30)),
        (dt.date, " 03/04/2026", dt.date(2026, 4, 3)),
        (Span, " New York", "New York"),
        (Bill, BILL, Bill("Ada", 1250, dt.date(2026, 3, 3))),
        (Bill, '{"due": null, "payer": "Ada", "total": 5, "x": 1}', Bill("Ada", 5)),
        (Tools(send, now), CALL, ToolCall("now", {})),
    ],
)
def test_a_server_that_continues(serve, annotation, wanted, expected):
    found = run(serve(insisting(wanted, " 2026-04-03")).url, annotation).X
    assert found == expected


@pytest.mark.parametrize(
    ("annotation", "replies", "expected"),
    [
        (float, ['{"value": 1.6e-19}'], 1.6e-19),
        (dt.date, ['{"value": "03/04/2026"}', '{"value": "2026-04-03"}'], dt.date(2026, 4, 3)),
        (Span, ['{"value": "Paris"}', '{"value": "New York"}'], "New York"),
        (Bill, ['{\n\n"total" : 5, "due": null, "payer": "Ada"}'], Bill("Ada", 5)),
        (Tools(send, now), ['{"value": {"arguments": {}, "name": "now"}}'], ToolCall("now", {})),
    ],
)
def test_a_chat_api(serve, annotation, replies, expected):
    server = serve(owner="library", replies=replies)
    found = run(server.url, annotation, "{:user}{text}{:assistant}", literal=True).X  # no draft
    assert found == expected
    assert '"x-' not in json.dumps([body["response_format"] for body in server.asked])
