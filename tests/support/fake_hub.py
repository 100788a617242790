"""The Hugging Face hub's routes for listing and downloading, on loopback. It counts requests."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee00" * 5


class FakeHub(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, repositories):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories = repositories  # for each, its files' contents by name
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.downloads, self.refused = [], [], set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        listing = re.match(r"/api/models/([^/]+/[^/?]+)(/tree/)?", self.path)
        download = re.match(r"/(.+?)/resolve/[^/]+/(.+)", self.path)
        files = (listing or download) and hub.repositories.get((listing or download)[1])
        if not files:
            self._send(404, b"", {"X-Error-Code": "RepoNotFound"})
        elif listing and not listing[2]:
            self._send(200, json.dumps({"id": listing[1], "sha": COMMIT}).encode())
        elif listing:
            entries = [
                {"type": "file", "path": name, "size": len(content), "oid": "0"}
                for name, content in files.items()
            ]
            self._send(200, json.dumps(entries).encode())
        elif download[2] not in files:
            self._send(404, b"", {"X-Error-Code": "EntryNotFound"})
        elif download[2] in hub.refused:
            self._send(400, b"")
        else:
            hub.downloads += [download[2]] * (self.command == "GET")
            content = files[download[2]]
            self._send(200, content, {"ETag": hashlib.sha256(content).hexdigest()})

    do_HEAD = do_GET

    def _send(self, status, content, headers=()):
        self.send_response(status)
        always = {"Content-Length": len(content), "X-Repo-Commit": COMMIT}
        for name, value in (always | dict(headers)).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)
