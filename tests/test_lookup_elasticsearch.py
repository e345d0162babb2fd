import shutil
import ssl
import subprocess
import threading
from base64 import b64encode
from contextlib import contextmanager
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from lookups import QUICKLY, ServerSuite, failure, look, new_name, with_options
from project import ndjson, needs
from services import HOST, OpenSearch


@pytest.fixture(scope="module")
def server():
    with OpenSearch() as server:
        yield server


@pytest.fixture
def resource(server):
    return {"elasticsearch": {"url": server.url, **QUICKLY}}


@pytest.fixture
def fill(server):
    names = []

    def fill(rows, key=(), mapping=None, name=None, **settings):
        """`rows` may be lines of JSON."""
        names.append(name := name or new_name())
        mappings = {"properties": mapping or {}}
        server.request("PUT", f"/{name}", {"settings": {"number_of_replicas": 0, **settings}, "mappings": mappings})
        lines = (
            ndjson({"index": {"_id": f"d{n:05}"}}) + (f"{row}\n" if isinstance(row, str) else ndjson(row))
            for n, row in enumerate(rows)
        )
        assert not server.request("POST", f"/{name}/_bulk?refresh=true", "".join(lines))["errors"]
        return name

    yield fill
    server.request("DELETE", f"/{','.join(names)}")


class TestOpenSearch(ServerSuite):
    pass


LONG = "long " * 80
NAMES = ["Acme", "acme", "Acme Labs", "Labs Acme", "&&", LONG, LONG + "er", "😀" * 200]


@pytest.mark.parametrize(
    "field",
    [
        {"type": "text"},
        {"type": "text", "analyzer": "english"},
        {"type": "text", "fields": {"raw": {"type": "keyword", "ignore_above": 256}}},
        {"type": "keyword", "ignore_above": 256},
        {"type": "keyword", "normalizer": "lowercase"},
    ],
)
def test_a_match_is_exact_however_the_field_is_indexed(resource, fill, field):
    table = fill([{"name": name, "n": n} for n, name in enumerate(NAMES)], mapping={"name": field})
    output = look(resource, {"name": [*NAMES, "ACME", "Labs"]}, table=table, match="name").output
    assert output["n"].to_pylist() == [*range(len(NAMES)), None, None]


def test_more_hits_than_a_page_or_the_result_window(server, resource, fill):
    table = fill([{"k": n % 2, "n": n} for n in range(10_500)], number_of_shards=2)
    output = look(resource, {"k": [1, 0]}, table=table, match="k", many="list").output
    assert output["n"].to_pylist() == [list(range(1, 10_500, 2)), list(range(0, 10_500, 2))]
    assert server.request("GET", f"/{table}/_stats/search")["_all"]["total"]["search"]["open_contexts"] == 0


def test_more_keys_than_a_query_has_clauses(resource, fill):
    table = fill([{"a": f"a {n}", "b": n, "v": n} for n in range(1100)], mapping={"a": {"type": "text"}})
    rows = {"a": [f"a {n}" for n in range(1100)], "b": list(range(1100))}
    assert look(resource, rows, table=table, match=["a", "b"]).output["v"].to_pylist() == rows["b"]


def test_a_shard_that_does_not_answer_is_not_taken_for_no_match(server, resource, fill):
    fill([{"id": 1, "v": 1}], name="part-a")
    unplaceable = {"settings": {"routing.allocation.require._name": "nowhere"}}
    server.request("PUT", "/part-b?wait_for_active_shards=0", unplaceable)
    try:
        assert "some shards did not answer" in failure(resource, {"id": [1, 2]}, table="part-*", match="id")
    finally:
        server.request("DELETE", "/part-b")


def test_ids_paths_lists_and_numbers_in_quotes(resource, fill):
    table = fill([{"n": 7, "tags": ["a", "b", "a"], "hq": {"city": "Oslo"}}, {"n": "8", "hq.city": "Bern"}])

    def cities(field, keys):
        return (
            look(resource, {"k": keys}, table=table, match={field: "k"}, columns={"hq.city": "c"})
            .output["c"]
            .to_pylist()
        )

    assert cities("_id", ["d00001", "x", ""]) == ["Bern", None, None]
    assert cities("n", [8, 7]) == ["Bern", "Oslo"]
    assert cities("tags", ["b", "a"]) == ["Oslo", "Oslo"]
    assert cities("hq.city.keyword", ["Bern", "Oslo"]) == ["Bern", "Oslo"]


@pytest.mark.parametrize(
    ("field", "stored", "hit", "miss"),
    [
        ({"type": "date", "format": "dd.MM.yyyy"}, "14.03.2026", "2026-03-14", "2026-03-14 00:00:00.0001"),
        ({"type": "date"}, 1773489600500, "2026-03-14T13:00:00.5+01:00", "2026-03-14"),
        ({"type": "boolean"}, True, "true", "false"),
        ({"type": "float"}, 0.1, 0.1, float("inf")),
        ({"type": "byte"}, 1, 1, 257),
    ],
)
def test_keys_of_each_type(resource, fill, field, stored, hit, miss):
    table = fill([{"k": stored, "v": 1}], mapping={"k": field})
    assert look(resource, {"k": [hit, miss]}, table=table, match="k").output["v"].to_pylist() == [1, None]


def test_numbers_come_back_as_they_were_written(resource, fill):
    table = fill(['{"id": 1, "v": 0.12345678901234567891, "o": {"big": 1.00000000000000000001}}'])
    output = look(resource, {"id": [1]}, table=table, match="id").output
    assert output.to_pylist() == [
        {"id": 1, "o": '{"big":1.00000000000000000001}', "v": Decimal("0.12345678901234567891")}
    ]


def test_fields_that_cannot_be_matched_are_refused(resource, fill):
    table = fill([{"lines": [{"sku": "a"}], "name": "x"}], mapping={"lines": {"type": "nested"}})
    assert "of the type `nested`" in failure(resource, {"k": ["a"]}, table=table, match={"lines.sku": "k"})
    assert "did you mean `name`?" in failure(resource, {"k": ["a"]}, table=table, match={"nmae": "k"})


class Refuses(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.headers["Authorization"])
        self.send_error(401)


@contextmanager
def refusing(tls=None):
    with HTTPServer((HOST, 0), Refuses) as mock:
        mock.seen, mock.socket = [], tls.wrap_socket(mock.socket, server_side=True) if tls else mock.socket
        threading.Thread(target=mock.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield mock
        finally:
            mock.shutdown()


def test_an_unknown_certificate_gets_no_credentials_until_it_is_named(tmp_path):
    needs(shutil.which("openssl"), "needs the openssl command")
    command = f"""openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out pem -subj /CN=test
        -addext subjectAltName=IP:{HOST} -addext basicConstraints=CA:FALSE"""
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(tmp_path / "pem", tmp_path / "key")
    with refusing(tls) as mock:
        resource = {"elasticsearch": {"url": f"https://{HOST}:{mock.server_port}", "api_key": "s3cret", **QUICKLY}}
        assert "certificate" in failure(resource, {"k": [1]}, table="t", match="k")
        assert mock.seen == []
        failure(with_options(resource, certificate=str(tmp_path / "pem")), {"k": [1]}, table="t", match="k")
        assert mock.seen == ["ApiKey s3cret"]


@pytest.mark.parametrize(
    ("login", "options", "header"),
    [
        ("ann:s3cret%2Fword@", {}, "Basic " + b64encode(b"ann:s3cret/word").decode()),
        ("", {"user": "ann", "password": "s3cret"}, "Basic " + b64encode(b"ann:s3cret").decode()),
        ("", {"api_key": "s3cret"}, "ApiKey s3cret"),
    ],
)
def test_credentials_are_sent_and_not_shown(login, options, header):
    with refusing() as mock:
        resource = {"elasticsearch": {"url": f"http://{login}{HOST}:{mock.server_port}", **options}}
        message = failure(resource, {"k": [1]}, table="t", match="k")
    assert mock.seen == [header]
    assert "check the resource's credentials" in message and "s3cret" not in message
