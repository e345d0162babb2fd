"""Requests to a cluster, in the part of the API that Elasticsearch and OpenSearch share."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import quote

from levada.base.errors import Failure
from levada.calls.line import Again

_PAGE = 2000


class Client:
    def __init__(self, url: str, authorization: str | None, certificate: Path | None, timeout: float) -> None:
        from pyreqwest.client import SyncClientBuilder

        self.origin = repr((url, authorization))  # what a search finds may depend on who asks
        builder = SyncClientBuilder().follow_redirects(False).timeout(timedelta(seconds=timeout))
        try:
            builder = builder.default_headers({"Authorization": authorization} if authorization else {})
            builder = builder.add_root_certificate_pem(certificate.read_bytes()) if certificate else builder
            self._client, self._url = builder.build(), url
        except (OSError, ValueError) as error:
            raise Failure(f"the `certificate` or the credentials cannot be used: {error}") from None

    def mappings(self, index: str) -> list[dict[str, Any]]:
        """One for each index that the name stands for."""
        return [entry["mappings"] for entry in self._call("GET", f"{_path(index)}/_mapping").values()]

    def hits(self, index: str, search: dict[str, Any]) -> list[dict[str, Any]]:
        """All of them, or an error."""
        path, search = f"{_path(index)}/_search", {**search, "size": _PAGE, "track_total_hits": True, "sort": ["_doc"]}
        hits = _complete(self._call("POST", path, search))
        return hits["hits"] if len(hits["hits"]) == hits["total"]["value"] else list(self._scroll(path, search))

    def _scroll(self, path: str, search: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """A scroll sees one state of the index, so no hit is missed or doubled between its pages."""
        page, count = self._call("POST", f"{path}?scroll=2m", search), 0
        try:
            total = page["hits"]["total"]["value"]
            while hits := _complete(page)["hits"]:
                yield from hits
                if (count := count + len(hits)) == total:
                    return
                page = self._call("POST", "/_search/scroll", {"scroll": "2m", "scroll_id": page["_scroll_id"]})
            if count != total:
                raise Again("the cluster gave fewer hits than it counted")
        finally:
            with suppress(Again, Failure):  # it would expire anyway
                self._call("DELETE", "/_search/scroll", {"scroll_id": page.get("_scroll_id")})

    def _call(self, method: str, path: str, body: Any = None) -> Any:
        from pyreqwest.exceptions import BuilderError, RequestError

        try:
            request = self._client.request(method, self._url + path)
            response = (request if body is None else request.body_json(body)).build().send()
            content = bytes(response.bytes())
        except (BuilderError, ValueError):
            raise Failure(f"`{self._url}` is not a valid URL") from None
        except RequestError as error:
            causes = error.details.get("causes") or [{"message": error.message}]
            raise Again(f"{self._url}: {causes[-1]['message']}") from None
        answer, status = None, response.status
        with suppress(ValueError):
            answer = json.loads(content, parse_float=Decimal)
        if status == 200 and isinstance(answer, dict):
            return answer
        message = f"the cluster answered {status}: {_cause(answer)}"
        if status in (408, 429) or status >= 500 or "search_context_missing" in message:
            raise Again(message, sign="busy" if status == 429 else "fault")
        raise Failure(message + ("; check the resource's credentials" if status in (401, 403) else ""))

    def close(self) -> None:
        self._client.close()


def _path(index: str) -> str:
    return "/" + quote(index, safe=",*")


def _complete(page: dict[str, Any]) -> Any:
    """A search answers 200 even if some shards did not, and their documents would pass for absent."""
    shards = page["_shards"]
    if page["timed_out"] or shards["failed"] or shards["successful"] < shards["total"]:
        causes = (failure.get("reason", {}).get("type") for failure in shards.get("failures", ()))
        raise Again(f"some shards did not answer ({next(causes, None) or 'timed out or unassigned'})")
    return page["hits"]


def _cause(answer: Any) -> str:
    error = answer.get("error") if isinstance(answer, dict) else None
    if not isinstance(error, dict):
        return str(error or "not an answer of Elasticsearch or OpenSearch")
    root = (error.get("root_cause") or [error])[0]
    return f"{root.get('type')}, {root.get('reason')}"
