from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing
from typing import Annotated
from urllib.parse import unquote

from pydantic import AfterValidator, Field

from levada.base import secrets
from levada.connectors.elasticsearch.connection import Client
from levada.connectors.elasticsearch.lookup import SearchFinder
from levada.connectors.keyed import Finder, Keyed, Question, password_in
from levada.kit.fields import Location, Secret
from levada.kit.job import Job
from levada.kit.options import Mistake


def _guarded(url: str) -> str:
    password_in(url)
    return url


class Elasticsearch(Keyed):
    """An Elasticsearch or OpenSearch cluster. A lookup's `table` is an index, an alias or a pattern."""

    example = 'elasticsearch: {url: "https://search.example.com:9200", api_key: "${SEARCH_KEY}"}'
    shorthand = "url"

    url: Annotated[str, AfterValidator(_guarded)] = Field(description="Of a node, or of a balancer before the cluster.")
    user: str | None = Field(None, description="For basic authentication.")
    password: Secret | None = Field(None, description="Goes with `user`.")
    api_key: Secret | None = Field(None, description="An Elasticsearch API key, in its encoded form.")
    certificate: Location | None = Field(None, description="A PEM file with the cluster's own certificate authority.")
    concurrency: int = Field(4, ge=1, le=1000, description="The most searches in flight, over all steps.")
    batch_size: int = Field(1000, ge=1, description="The most keys in one search.")

    def mistakes(self) -> Iterator[Mistake]:
        if not self.url.startswith(("http://", "https://")):
            yield Mistake("`url` must start with http:// or https://", "url")
        elif self.api_key and self._login():
            yield Mistake("give `api_key` or `user`, not both", "api_key")
        if self.password and not self.user:
            yield Mistake("`password` needs `user`", "password")

    def credential(self) -> str:
        return self.api_key.get_secret_value() if self.api_key else self._login().partition(":")[2]

    def client(self, job: Job) -> Client:
        certificate = self.certificate.resolve(job) if self.certificate else None
        return job.resources.shared(
            (Client, self.name),
            lambda: closing(Client(self._address(), self._authorization(), certificate, self.timeout)),
        )

    def finder(self, job: Job, question: Question) -> Finder:
        return SearchFinder(self.client(job), question)

    def _address(self) -> str:
        scheme, _, rest = self.url.partition("://")
        return f"{scheme}://{rest.rpartition('@')[2].rstrip('/')}"

    def _login(self) -> str:
        password = password_in(self.url)
        user = self.user or unquote(self.url.partition("://")[2].rpartition("@")[0].partition(":")[0])
        return user and f"{user}:{self.password.get_secret_value() if self.password else password}"

    def _authorization(self) -> str | None:
        if login := self._login():
            secrets.keep(encoded := b64encode(login.encode()).decode())
            return f"Basic {encoded}"
        return f"ApiKey {self.credential()}" if self.api_key else None
