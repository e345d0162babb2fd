"""An HTTP API on loopback that a test scripts, and that records what it is asked."""

import json
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl

import pytest

import levada


class Asked(NamedTuple):
    method: str
    path: str
    pairs: list
    headers: dict
    content: bytes
    number: int
    """How often this same request has come."""
    time: float

    @property
    def q(self):
        return dict(self.pairs).get("q")

    @property
    def json(self):
        return json.loads(self.content)


class Says(NamedTuple):
    status: int
    body: object = b""
    headers: tuple = ()


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def serve(self):
        api, content = self.server, self.rfile.read(int(self.headers["content-length"] or 0))
        path, _, search = self.path.partition("?")
        headers = {name.lower(): value for name, value in self.headers.items()}
        with api.lock:
            api.seen[self.path, content] += 1
            number, pairs = api.seen[self.path, content], parse_qsl(search, keep_blank_values=True)
            api.asked.append(asked := Asked(self.command, path, pairs, headers, content, number, time.monotonic()))
            api.busy += 1
            api.busiest = max(api.busiest, api.busy)
        try:
            time.sleep(api.delay)
            says = answer if isinstance(answer := api.answer(asked), Says) else Says(200, answer)
        finally:
            with api.lock:
                api.busy -= 1
        body = says.body if isinstance(says.body, bytes) else json.dumps(says.body).encode()
        self.send_response(says.status)
        for name, value in [("Content-Length", len(body)), *dict(says.headers).items()]:
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = serve

    def log_message(self, *_):
        pass


class Api(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.lock = f"http://127.0.0.1:{self.server_port}", threading.Lock()
        self.answer = lambda asked: {"echo": asked.q}
        self.asked, self.seen, self.delay, self.busy, self.busiest = [], Counter(), 0, 0, 0
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients hang up on purpose in these tests."""

    def resources(self, **options):
        return {"api": {"rest": {"base_url": self.url, "retry": {"backoff": "4ms"}, **options}}}

    def process(self, rows, *steps, **options):
        """`rows` may be the values of the column `q`."""
        rows = [row if isinstance(row, dict) else {"q": row} for row in rows] if isinstance(rows, list) else rows
        return levada.Pipeline(resources=self.resources(**options), steps=list(steps or [ask()])).process(rows)


def ask(**options):
    return {"rest": {"resource": "api", "query": {"q": "{{ row.q }}"}, **options}}


def answers(result, column="response"):
    return [text and json.loads(text) for text in result.output[column].to_pylist()]


def reasons(result):
    return result.rejects["reason"].to_pylist()


@pytest.fixture
def api():
    with Api() as server:
        yield server
