import base64
from collections.abc import Iterator
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from levada.base import secrets
from levada.calls.policy import Service
from levada.connectors.rest.part import keep_variables, keys_among
from levada.connectors.rest.request import HeaderName, header_value
from levada.kit.fields import Names, Secret, size
from levada.kit.options import Mistake, Options


def _web_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in parts.netloc:
        raise ValueError("expected an address such as https://api.example.com/v1")
    if parts.password or parts.username:
        secrets.keep(parts.password or "")
        raise ValueError("give the user and the password under `auth: {basic: ...}`")
    if "{{" in url or "#" in url:
        raise ValueError("this is a plain address; a template goes in the step's `path`")
    return url


def _hidden(value: Any) -> Any:
    keep_variables(value)
    return value


Url = Annotated[str, AfterValidator(_web_address)]


class ApiKey(Options):
    name: HeaderName = Field(description="Of the header or the query parameter.")
    value: Secret = Field(description="The key.")
    place: Literal["header", "query"] = Field("header", alias="in", description="Where it is sent.")


class Basic(Options):
    username: str = Field(description="The user's name.")
    password: Secret | None = Field(None, description="Leave it out where the name is itself a key.")


class OAuth2(Options):
    """The client credentials grant. A token is renewed before it expires, and when the API refuses it."""

    token_url: Url = Field(description="Where tokens are issued.")
    client_id: str = Field(description="The client's name.")
    client_secret: Secret = Field(description="Its secret.")
    scope: Names = Field([], description="The scopes to ask for.")
    params: dict[str, str] = Field({}, description="More fields for the token request, such as `audience`.")
    place: Literal["header", "body"] | None = Field(
        None, alias="in", description="Where the id and the secret are sent. Default: the header, then the body."
    )


class Auth(Options):
    """Give one of these."""

    api_key: ApiKey | None = Field(None, description="A key in a header or in the query.")
    bearer: Secret | None = Field(None, description="A fixed token.")
    basic: Basic | None = Field(None, description="A user and a password.")
    oauth2: OAuth2 | None = Field(None, description="Tokens from an OAuth2 server.")

    def mistakes(self) -> Iterator[Mistake]:
        if sum(way is not None for way in (self.api_key, self.bearer, self.basic, self.oauth2)) != 1:
            yield Mistake("give one of `api_key`, `bearer`, `basic` and `oauth2`")
        elif not self.secret.strip():
            yield Mistake("the secret is empty")
        elif not self.secret.isprintable():
            yield Mistake("the secret holds a line break or another control character; remove it")
        elif not all(map(str.isascii, self.headers().values())):
            yield Mistake("the secret holds a character outside ASCII, which a header cannot; copy it again")

    @property
    def secret(self) -> str:
        if self.basic:
            return self.basic.password.get_secret_value() if self.basic.password else self.basic.username
        given = self.api_key.value if self.api_key else self.oauth2.client_secret if self.oauth2 else self.bearer
        return given.get_secret_value() if given else ""

    def headers(self) -> dict[str, str]:
        if self.api_key and self.api_key.place == "header":
            return {self.api_key.name.lower(): self.secret}
        if self.basic:
            return {"authorization": basic(self.basic.username, self.secret if self.basic.password else "")}
        return {"authorization": f"Bearer {self.secret}"} if self.bearer else {}

    def query(self) -> dict[str, str]:
        return {self.api_key.name: self.secret} if self.api_key and self.api_key.place == "query" else {}


def basic(username: str, password: str) -> str:
    secrets.keep(encoded := base64.b64encode(f"{username}:{password}".encode()).decode())
    secrets.keep(password or username)
    return f"Basic {encoded}"


class RestResource(Service):
    """An HTTP API that answers in JSON. Its limits hold over all the steps that use it."""

    example = """
        rest:
          base_url: https://geo.example.com
          auth: {api_key: {name: key, value: "${GEO_KEY}", in: query}}
          concurrency: 200
          rate_limit: 50/s
          cache: 30d
    """

    base_url: Annotated[Url, BeforeValidator(_hidden)] = Field(description="What each step's `path` is added to.")
    auth: Auth | None = Field(None, description="How requests prove who sends them.")
    headers: dict[HeaderName, Annotated[str, AfterValidator(header_value), BeforeValidator(_hidden)]] = Field(
        {}, description="Sent with every request."
    )
    account: str | None = Field(
        None,
        description="A name for whoever the credentials belong to, so that stored answers outlast a new key. "
        "Default: other credentials ask again.",
    )
    max_response: Annotated[float, BeforeValidator(size, json_schema_input_type=str)] = Field(
        10e6, gt=0, le=1e9, description="A larger answer is its row's error. Default: `10MB`."
    )
    redirect_hosts: Names = Field(
        [], description="Other hosts to which a redirect is followed, without credentials, headers or a body."
    )

    def credential(self) -> str:
        return self.auth.secret if self.auth else next(iter(self.api_keys()), "")

    def api_keys(self) -> list[str]:
        """The secrets in `headers` and in the query of `base_url`."""
        return keys_among([*self.headers.items(), *parse_qsl(urlsplit(self.base_url).query)])

    def identity(self) -> str:
        """All besides the request that an answer may depend on."""
        auth = self.auth or Auth.model_construct()
        client = auth.oauth2 and (auth.oauth2.token_url, auth.oauth2.client_id, auth.oauth2.scope, auth.oauth2.params)
        headers = [pair for pair in self.headers.items() if not (self.account and keys_among([pair]))]
        return repr((headers, self.account or client or (auth.headers(), auth.query())))
