"""Reads a server's address from a model's name, and knows which key is meant for it."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from lmmagic.errors import OptionError

_OPENAI = "https://api.openai.com/v1"
# The hub has `openai/...` names too, and a prompt must never be sent away by mistake.
_HOSTED = re.compile(r"openai/((?:gpt-\d|o\d|chatgpt-|text-|ft:).*)")
_AT_URL = re.compile(r"(?:([^@\s]+)@)?(https?://.*)", re.IGNORECASE | re.DOTALL)
_ALIASES = {"chatgpt": "openai/gpt-4o-mini"}


@dataclass(frozen=True)
class Address:
    origin: str  # scheme, host and port
    path: str  # of the API, such as /v1
    model: str  # empty for the only one that is served
    is_openai: bool = False

    def __str__(self) -> str:
        return self.origin + self.path

    @property
    def root(self) -> str:
        """The path of a server's own routes, which stand beside those of OpenAI's API."""
        return self.path.removesuffix("/v1")

    @property
    def key_variable(self) -> str | None:
        """The environment variable whose key is meant for this server."""
        if self.is_openai:
            return "OPENAI_API_KEY"
        default = address_of(os.environ.get("LMMAGIC_MODEL", ""))
        is_default = default and not default.is_openai and default.origin == self.origin
        return "LMMAGIC_API_KEY" if is_default else None


def address_of(name: str, endpoint: str | None = None) -> Address | None:
    """None if the name is that of a model which runs in this process."""
    name = _ALIASES.get(name, name)
    at_url = _AT_URL.fullmatch(name.strip())
    if at_url and endpoint:
        raise OptionError("The model's name holds a URL, so it takes no endpoint.")
    if at_url:
        return _address(at_url[2], at_url[1] or "")
    if endpoint:
        return _address(endpoint if "://" in endpoint else f"http://{endpoint}", name)
    if (hosted := _HOSTED.fullmatch(name)) and not os.path.exists(name):
        return _address(os.environ.get("OPENAI_BASE_URL") or _OPENAI, hosted[1], is_openai=True)
    return None


def _address(url: str, model: str, is_openai: bool = False) -> Address:
    """No message repeats the URL, which may hold a secret."""
    if set(url) & set("@?#"):
        raise OptionError(
            "A server's URL takes no user, password or query, since notebooks and results show "
            "it. Put the key in an environment variable, and name that with api_key_env."
        )
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable() or " " in url:
        raise OptionError("A server's URL looks like http://host:8080 or https://host/v1.")
    origin = f"{parts.scheme}://{parts.netloc.lower()}"
    return Address(origin, parts.path.rstrip("/") or "/v1", model, is_openai)
