"""Finds out, from its list of models, which kind of server stands at an address."""

from __future__ import annotations

import re
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import pydantic

from lmmagic import limits
from lmmagic.arguments import require_number
from lmmagic.errors import ModelError, OptionError, did_you_mean
from lmmagic.models.servers.addresses import Address
from lmmagic.models.servers.chatting import ChatServer
from lmmagic.models.servers.completing import VLLM, LlamaServer
from lmmagic.models.servers.connection import Connection
from lmmagic.models.servers.ollama import Ollama
from lmmagic.models.servers.server import Server

_BY_OWNER: dict[str | None, type[Server]] = {"llamacpp": LlamaServer, "vllm": VLLM}
_DEFAULTS: dict[str, Any] = {
    "api_key_env": None,
    "timeout": 300,
    "max_retries": 3,
    "chat": False,
    "extra_body": {},
}


class _Meta(pydantic.BaseModel):
    n_ctx: int | None = None


class _Card(pydantic.BaseModel):
    id: str
    owned_by: str | None = None
    aliases: list[str] = []
    max_model_len: int | None = None  # vLLM's
    meta: _Meta | None = None  # llama-server's


class _Version(pydantic.BaseModel):
    version: str


class _Cards(pydantic.BaseModel):
    data: list[_Card] | None


def connect(address: Address, given: Mapping[str, Any]) -> Server:
    options = _checked(given)
    key_variable = options["api_key_env"] or address.key_variable
    connection = Connection(address, key_variable, options["timeout"], options["max_retries"])
    name, extra_body = address.model, options["extra_body"]
    if address.is_openai or (options["chat"] and name):
        return ChatServer(connection, name, None, extra_body)
    cards = connection.ask(f"{address.path}/models", None, _Cards).data or []
    kind = _BY_OWNER.get(cards[0].owned_by) if cards and not options["chat"] else None
    chat_kind = (
        Ollama if not (kind or options["chat"]) and _is_ollama(connection, cards) else ChatServer
    )
    names = (name, name.removeprefix("openai/"))  # as LMQL names a model behind a proxy
    served = [card for one in names for card in cards if one in (card.id, *card.aliases)]
    if served or (not name and len(cards) == 1):
        card = (served or cards)[0]
        window = card.max_model_len or (card.meta or _Meta()).n_ctx
        return (kind or chat_kind)(connection, card.id, window if kind else None, extra_body)
    if name and not kind:  # such a list need not be whole, and Ollama's adds ":latest"
        return chat_kind(connection, names[1], None, extra_body)
    listed = ", ".join(card.id for card in cards[:10]) + ", …" * (len(cards) > 10)
    problem = f"has no model {name}" if name else f"needs a model's name, as in NAME@{address}"
    raise connection.error(f"{problem}. It serves: {listed or 'nothing'}.")


def _is_ollama(connection: Connection, cards: list[_Card]) -> bool:
    """Each of its models has a tag. A proxy may list those too, but has none of its own routes."""
    if not cards or not all(":" in card.id for card in cards):
        return False
    try:
        connection.ask(connection.address.root + "/api/version", None, _Version)
    except ModelError:
        return False
    return True


def _checked(given: Mapping[str, Any]) -> dict[str, Any]:
    if "api_key" in given:
        raise OptionError(
            "A key in a cell is saved with the notebook. Put it in an environment variable, "
            "and name that with api_key_env."
        )
    for name in given.keys() - _DEFAULTS.keys():
        raise OptionError(
            f"A model on a server has no option {name}.{did_you_mean(name, _DEFAULTS)}"
        )
    options = {**_DEFAULTS, **given}
    require_number("timeout", options["timeout"], Real, 0.01, 1e6)
    require_number("max_retries", options["max_retries"], Integral, 0, limits.RETRIES)
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", str(options["api_key_env"] or "_")):
        raise OptionError("api_key_env is a variable's name in capitals, and not the key itself.")
    if not isinstance(options["extra_body"], Mapping):
        raise OptionError("extra_body is a dict of fields to add to each request.")
    return options
