"""A toy model on loopback, behind the routes and fields of llama-server, vLLM or a chat API."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jinja2
import llguidance
import numpy as np
from llguidance.gbnf_to_lark import gbnf_to_lark

from lmmagic.decoding.sampling import log_probability

SPECIAL = "<|turn|>"
TEMPLATE = (
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


class FakeServer(ThreadingHTTPServer):
    """`owner` decides the dialect. A chat API gives its `replies` in turn, and then the last again.

    `fault(handler, body)` may answer a request for text in the server's place, and returns True if so.
    """

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, toy=None, owner="llamacpp", replies=("Hello.",), models=("toy",)):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.toy, self.owner, self.replies, self.models = toy, owner, list(replies), models
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []  # the path, headers and body of each
        self.fault = lambda handler, body: False
        self.obeys_grammars = True
        self.template = TEMPLATE
        self.reasoning_end = ""  # as vLLM's reasoning parser, it applies no grammar before this
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def asked(self):
        return [body for path, _, body in self.requests if path.endswith("completions")]

    def stop(self):
        self.shutdown()
        self.server_close()

    def tokenize(self, text):
        return self.toy.encode(text.encode())

    def written(self, body):
        """Each token's text, and then why the answer ended."""
        toy, prompt, tokens = self.toy, self.tokenize(body["prompt"]), []
        grammar = body.get("grammar") or body.get("structured_outputs", {}).get("grammar")
        matcher = None
        if grammar and self.obeys_grammars and self.reasoning_end in body["prompt"]:
            matcher = llguidance.LLMatcher(toy.vocabulary.llguidance, gbnf_to_lark(grammar))
            assert not matcher.is_error(), matcher.get_error()
        random = np.random.default_rng(body["seed"])
        while len(tokens) < body["max_tokens"]:
            logits = toy.logits(prompt + tokens)
            logits = logits + body["temperature"] * random.gumbel(size=len(logits))
            for token in map(int, np.argsort(-logits, kind="stable")):
                if not matcher or (
                    matcher.try_consume_tokens([token]) if token else matcher.is_accepting()
                ):
                    break
            if not token:
                return [toy.pieces[token] for token in tokens], "stop"
            tokens.append(token)
        return [toy.pieces[token] for token in tokens], "length"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, status, reply, headers=()):
        data = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **dict(headers)}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
        return True

    def stream(self, events):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
        return True

    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers, None))
        if self.path.startswith("/props"):
            return self.send(200, {"chat_template": server.template})
        window = server.toy and server.toy.context_window
        sizes = {"max_model_len": window} if server.owner == "vllm" else {"meta": {"n_ctx": window}}
        cards = [{"id": name, "owned_by": server.owner, **sizes} for name in server.models]
        is_known = self.path == "/v1/models"
        return self.send(200, {"data": cards}) if is_known else self.send(404, "No.")

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append((self.path, self.headers, body))
        with contextlib.suppress(ConnectionError):  # the client hangs up once it has its value
            if not (self.path.endswith("completions") and server.fault(self, body)):
                getattr(self, self.path.strip("/").replace("/", "_").replace("-", "_"))(body)

    def template(self, body):
        variables = {**body["chat_template_kwargs"], "tools": body["tools"]}
        return jinja2.Template(self.server.template).render(**body | variables)

    def tokenize(self, body):
        field = "prompt" if self.server.owner == "vllm" else "content"
        text = self.template(body) if "messages" in body else body[field]
        parts = [text] if body.get("parse_special", True) else text.replace("|", "\0|").split("\0")
        self.send(
            200, {"tokens": [token for part in parts for token in self.server.tokenize(part)]}
        )

    def detokenize(self, body):
        self.send(200, {"prompt": self.server.toy.text(body["tokens"])})

    def v1_completions(self, body):
        if "logprobs" in body:
            return self.send(200, {"choices": [{"logprobs": self.logprobs(body)}]})
        pieces, ending = self.server.written(body)
        size, events, data = len(self.server.tokenize(body["prompt"])), [], b""
        for count, piece in enumerate([*pieces, b""], 1):
            with contextlib.suppress(UnicodeDecodeError):  # half a character waits for its rest
                data += piece
                choice = {"text": data.decode(), "finish_reason": None if piece else ending}
                count, data = min(count, len(pieces)), b""
                counts = {"timings": {"cache_n": 1, "prompt_n": size - 1, "predicted_n": count}}
                if self.server.owner == "vllm":
                    counts = {"usage": {"prompt_tokens": size, "completion_tokens": count}}
                events.append({"choices": [choice], **counts})
        return self.stream([*events, {"choices": [{"text": "", "finish_reason": ending}]}])

    def logprobs(self, body):
        toy, prompt = self.server.toy, body["prompt"]
        if body["logprobs"] > 1:
            logits = toy.logits(prompt)
            top = {toy.text([t]): log_probability(logits, t) for t in (-logits).argsort()[:20]}
            listed = [{"id": 0, "token": token, "logprob": score} for token, score in top.items()]
            if self.server.owner == "vllm":
                return {"top_logprobs": [top]}
            return {"content": [{**listed[0], "top_logprobs": listed}]}
        if self.server.owner == "vllm":
            scores = [log_probability(toy.logits(prompt[:i]), t) for i, t in enumerate(prompt)]
            return {"token_logprobs": [None, *scores[1:]]}
        ((token, _),) = body["logit_bias"]
        return {"content": [{"id": token, "logprob": log_probability(toy.logits(prompt), token)}]}

    def v1_chat_completions(self, body):
        replies = self.server.replies
        reply = replies.pop(0) if replies[1:] else replies[0]
        words = [word for word in reply.replace(" ", "\0 ").split("\0") if word]
        limit = body.get("max_tokens") or body["max_completion_tokens"]
        events = [{"choices": [{"delta": {"content": word}}]} for word in words[:limit]]
        ending = {"delta": {}, "finish_reason": "length" if words[limit:] else "stop"}
        usage = {"prompt_tokens": 11, "completion_tokens": len(events)}
        self.stream([*events, {"choices": [ending]}, {"choices": [], "usage": usage}])
