"""HTTP to one server: its key, its retries and its errors."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import openai
import pydantic

from lmmagic.errors import ModelError, OptionError, half_character
from lmmagic.models.servers.addresses import Address
from lmmagic.models.servers.calls import Work, stop_if_cancelled
from lmmagic.models.servers.refusals import Refusal

Parsed = TypeVar("Parsed", bound=pydantic.BaseModel)
_SECONDS_TO_CONNECT = 10
_FIRST_PAUSE = 0.25  # seconds before a broken stream is asked for again; it doubles
_NEEDED_HEADERS = ("host", "accept", "accept-encoding", "content-type", "content-length")


class Connection:
    def __init__(
        self, address: Address, key_variable: str | None, timeout: float, max_retries: int
    ) -> None:
        self.address, self._key_variable = address, key_variable
        self._timeout, self._max_retries = timeout, max_retries
        self._is_down = False
        self._key()  # a missing key shows at once
        self._client = openai.OpenAI(
            base_url=address.origin,
            api_key="set for each request",
            timeout=openai.Timeout(timeout, connect=min(timeout, _SECONDS_TO_CONNECT)),
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False, event_hooks={"request": [self._set_headers]}
            ),
        )

    def close(self) -> None:
        self._client.close()

    def ask(self, path: str, body: Mapping[str, Any] | None, shape: type[Parsed]) -> Parsed:
        """A GET if there is no body."""
        return self._read(self._send(path, body), shape)

    def stream(
        self,
        path: str,
        body: Mapping[str, Any],
        shape: type[Parsed],
        from_line: Callable[[Any], Any] | None = None,
    ) -> Work[Parsed | None]:
        """The events of an answer. None says that it broke off, and now begins again.

        `from_line` is for a server that streams JSON lines, and makes an event of each.
        """
        for retry in range(self._max_retries + 1):
            if retry:
                yield None
                time.sleep(_FIRST_PAUSE * 2 ** min(retry - 1, 5))
            is_whole, reason = False, "it ended early"
            with self._send(path, {**body, "stream": True}) as events:
                if from_line:
                    lines = filter(None, events.response.iter_lines())
                    events = map(from_line, map(json.loads, lines))
                try:
                    for event in events:
                        reply = self._read(event, shape)
                        is_whole |= any(c.get("finish_reason") for c in event.get("choices") or ())
                        yield reply
                except ModelError:
                    raise
                except Exception as error:  # of the client, its HTTP library or the JSON
                    reason = self._reason(error)
            if is_whole:
                return
        raise self.error(f"broke off its answer {self._max_retries + 1} times: {reason}")

    def error(self, problem: str) -> ModelError:
        return ModelError(f"The server at {self.address} {problem}")

    def _send(self, path: str, body: Mapping[str, Any] | None) -> Any:
        if self._client.is_closed():
            raise self.error("was unloaded. Load it again with lmmagic.model.")
        self._key()  # its error would else pass for one of the network
        # Once the server is gone, each row of a batch should not wait for it anew.
        client = self._client.with_options(max_retries=0 if self._is_down else self._max_retries)
        is_down = False
        try:
            if body is None:
                return client.get(path, cast_to=object)
            if body.get("stream"):
                events = openai.Stream[object]
                return client.post(path, body=body, cast_to=object, stream=True, stream_cls=events)
            return client.post(path, body=body, cast_to=object)
        except openai.APIStatusError as error:
            failure: ModelError = self._refusal(error)
        except openai.APIConnectionError as error:
            failure, is_down = self.error(f"does not answer: {self._reason(error)}"), True
        except UnicodeEncodeError as error:
            failure = half_character(error)
        except ValueError:
            failure = self.error(f"answered {path} with something that is not JSON.")
        finally:
            self._is_down = is_down
        raise failure  # outside the handlers, so that it carries no request with its headers

    def _read(self, data: object, shape: type[Parsed]) -> Parsed:
        try:
            return shape.model_validate(data)
        except pydantic.ValidationError:
            shown = self._scrubbed(data)
        raise self.error(f"does not speak OpenAI's API. It answered: {shown}")

    def _key(self) -> str:
        """Read at each request, so that a key which is set after an error takes effect."""
        key = os.environ.get(self._key_variable or "", "").strip()
        if not re.fullmatch(r"[!-~]*", key):
            raise OptionError(f"{self._key_variable} holds characters that no key has.")
        if self.address.is_openai and not key:
            raise self.error(f"needs a key. Set the environment variable {self._key_variable}.")
        return key

    def _set_headers(self, request: Any) -> None:
        """The client adds headers from OPENAI_* variables, which are no other server's business."""
        stop_if_cancelled()
        if not self.address.is_openai:
            for name in set(request.headers) - set(_NEEDED_HEADERS):
                del request.headers[name]
            request.headers["User-Agent"] = "lmmagic"
            request.headers["Connection"] = "close"  # llama-server hangs up after a stream
        if key := self._key():
            request.headers["Authorization"] = f"Bearer {key}"

    def _refusal(self, error: openai.APIStatusError) -> Refusal:
        status, said = error.status_code, error.body
        if status in (401, 403):  # such a reply may quote part of the key
            reason = f"it refused the key in {self._key_variable}."
            if not self._key():
                reason = (
                    "it wants a key. Name the variable that holds it with api_key_env, or name "
                    "the server in LMMAGIC_MODEL and set LMMAGIC_API_KEY."
                )
        elif status < 400:
            reason = "redirects are not followed. Give the final URL."
        else:
            reason = self._scrubbed(said.get("message", said) if isinstance(said, dict) else said)
        refusal = Refusal(self.error(f"answered {status}: {reason}").message)
        refusal.status, refusal.field = status, str(error.param or "")
        return refusal

    def _reason(self, error: Exception) -> str:
        if isinstance(error, openai.APITimeoutError):
            return f"timed out (timeout={self._timeout:g} seconds)."
        return self._scrubbed(error.__cause__ or error)

    def _scrubbed(self, said: object) -> str:
        text = " ".join(str(said).split())
        return (text.replace(key, "[key]") if (key := self._key()) else text)[:300]
