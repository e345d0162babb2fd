"""One try of one request: credentials, the limit on size, and where a redirect may lead."""

from datetime import timedelta
from typing import Self
from urllib.parse import quote_plus, unquote_plus, urlencode

from pyreqwest import exceptions
from pyreqwest.client import ClientBuilder
from pyreqwest.http import Url

from levada.base import secrets
from levada.base.version import VERSION
from levada.calls import loop
from levada.calls.line import Again, Refused, Resend
from levada.connectors.rest.oauth import Tokens
from levada.connectors.rest.part import escape
from levada.connectors.rest.reply import Reply, is_json, wait_asked
from levada.connectors.rest.request import Request
from levada.connectors.rest.resource import RestResource

_REDIRECTS = (301, 302, 303, 307, 308)


class Client:
    def __init__(self, resource: RestResource) -> None:
        auth = resource.auth
        self._resource, self._limit = resource, int(resource.max_response)
        self._origin = Url(resource.base_url).origin_ascii
        self._usual = {name.lower(): value for name, value in resource.headers.items()}
        self._proof = auth.headers() if auth else {}
        self._key = urlencode(auth.query()) if auth else ""
        self._tokens = Tokens(auth.oauth2, self._exchange) if auth and auth.oauth2 else None
        self._secrets: list[bytes] = []
        self.conceal(resource.credential(), *resource.api_keys(), *self._proof.get("authorization", "").split()[1:])
        self._http = (
            ClientBuilder()
            .runtime_multithreaded(True)
            .follow_redirects(False)
            .timeout(timedelta(seconds=resource.timeout))
            .user_agent(f"levada/{VERSION}")
            .default_headers({"accept": "application/json"})
            .build()
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        async def close() -> None:
            await self._http.close()

        loop.start(close()).result()

    def conceal(self, *keys: str) -> None:
        """Keeps these out of the answers, however an answer spells them."""
        spellings = {text for key in keys for text in (key, escape(key), quote_plus(key), key.replace("/", r"\/"))}
        for text in filter(_is_distinctive, spellings):
            secrets.keep(text)
            self._secrets += [] if text.encode() in self._secrets else [text.encode()]

    async def send(self, request: Request, redirected: bool = False) -> Reply:
        if redirected and Url(request.url).origin_ascii != self._origin:
            return await self._exchange(request)
        method, url, headers, body = request
        headers = self._usual | headers | self._proof
        if self._key:
            url = f"{url}{'&' if '?' in url else '?'}{self._key}"
        if not self._tokens:
            return await self._exchange(Request(method, url, headers, body))
        token = await self._tokens.current()
        reply = await self._exchange(Request(method, url, headers | {"authorization": f"Bearer {token}"}, body))
        if self._tokens.deserves_another(token, reply.status):
            raise Resend("HTTP 401")
        return reply._replace(body=reply.body.replace(token.encode(), b"***")) if _is_distinctive(token) else reply

    def redirect(self, request: Request, reply: Reply) -> Request:
        """The request that a redirect asks for."""
        try:
            url = Url(request.url).join(reply.location or "").with_fragment(None)
        except ValueError:
            raise Refused("the answer redirects to something that is not an address") from None
        if self._key:  # `send` adds it again where it belongs
            name = unquote_plus(self._key.partition("=")[0])
            others = [pair for pair in (url.query_string or "").split("&") if unquote_plus(pair.split("=")[0]) != name]
            url = url.with_query_string("&".join(others) or None)
        if request.method != "HEAD" and (reply.status == 303 or (reply.status < 303 and request.method == "POST")):
            request = request._replace(method="GET", body=None)
        if url.origin_ascii == self._origin:
            return request._replace(url=str(url))
        if url.host_str not in {host.lower() for host in self._resource.redirect_hosts}:
            reason = "the answer redirects to another host; correct `base_url`, or name it in `redirect_hosts`"
            raise Refused(reason, url.origin_ascii)
        if request.body is not None or secrets.hide(str(url)) != str(url):
            raise Refused("the redirect would carry the body or a secret to another host")
        return Request(request.method, str(url), {}, None)

    async def _exchange(self, request: Request) -> Reply:
        method, url, headers, content = request
        try:
            draft = self._http.request(method, url)
            if headers:
                draft = draft.headers(headers)
            if content is not None:
                draft = draft.body_text(content)
            async with draft.build_streamed() as response:
                status, read = response.status, await response.body_reader.read(self._limit + 1)
                after = response.get_header("retry-after")
                location = response.get_header("location") if status in _REDIRECTS else None
        except (exceptions.ConnectError, exceptions.ConnectTimeoutError) as error:
            raise Again(f"cannot connect: {_cause(error)}", sign="unreachable") from None
        except exceptions.RequestTimeoutError:
            raise Again(f"no answer within the `timeout` of {self._resource.timeout:g} s") from None
        except exceptions.RequestError as error:
            raise Again("the answer broke off", _cause(error)) from None
        except ValueError:
            raise Refused("the row's values do not fit in a request") from None
        body = read.to_bytes() if read else b""
        if len(body) > self._limit:
            if status < 300:
                raise Refused(f"the answer is larger than `max_response`, {self._limit / 1e6:g} MB")
            body = b""
        for secret in self._secrets:  # some APIs repeat the request
            body = body.replace(secret, b"***")
        body = body.removeprefix(b"\xef\xbb\xbf").strip()
        return Reply(status, body, is_json(body), wait_asked(after) if after else 0, location)


def _is_distinctive(secret: str) -> bool:
    """A short word or number could stand in an answer by chance, and must not be blanked out there."""
    return len(secret) >= (16 if secret.isalpha() or secret.isdigit() else 8)


def _cause(error: exceptions.RequestError) -> str:
    """The innermost cause, since the outer ones quote the address."""
    causes = error.details["causes"] or []
    return secrets.hide(causes[-1]["message"]) if len(causes) > 1 else type(error).__name__
