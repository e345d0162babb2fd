"""Tokens by OAuth2's client credentials grant (RFC 6749, 4.4). They are held in memory only."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from math import inf
from time import monotonic
from typing import Any
from urllib.parse import quote_plus, urlencode

from levada.base import secrets
from levada.base.errors import Failure
from levada.calls.line import Again, Refused
from levada.connectors.rest.reply import Reply
from levada.connectors.rest.request import Request
from levada.connectors.rest.resource import OAuth2, basic


class Tokens:
    def __init__(self, options: OAuth2, send: Callable[[Request], Awaitable[Reply]]) -> None:
        self._options, self._send = options, send
        self._places = [options.place] if options.place else ["header", "body"]
        self._token, self._until, self._unproven = "", 0.0, 0
        self._fetching: asyncio.Task[None] | None = None

    async def current(self) -> str:
        """Requests that need a new token at the same time share one fetch, and its failure."""
        if monotonic() >= self._until:
            if self._fetching is None or self._fetching.done():
                self._fetching = asyncio.create_task(self._fetch())
            await self._fetching
        return self._token

    def deserves_another(self, token: str, http_status: int) -> bool:
        """Whether a new token could change this answer. Two in a row that never worked say that none will."""
        if token == self._token and http_status != 401:
            self._unproven = 0
        elif token == self._token:
            if self._unproven >= 2:
                return False
            self._until = 0
        return http_status == 401

    async def _fetch(self) -> None:
        began, reply = monotonic(), await self._ask()
        if reply.status in (400, 401) and len(self._places) > 1:  # servers differ in where they look for the secret
            self._places.pop(0)
            reply = await self._ask()
        if reply.is_passing:
            raise Again(f"the token server answered HTTP {reply.status}", sign="unreachable", after=reply.retry_after)
        grant: Any = json.loads(reply.body) if reply.is_json and reply.body.startswith(b"{") else {}
        token = grant.get("access_token")
        if reply.status != 200 or not isinstance(token, str) or not re.fullmatch("[ -~]+", token):
            code = f", {grant['error']}" if re.fullmatch("[a-z_]{1,40}", str(grant.get("error", ""))) else ""
            raise Failure(f"the token server gave no token (HTTP {reply.status}{code}); check `auth.oauth2`")
        secrets.keep(token)
        life = float(given) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", given := str(grant.get("expires_in"))) else inf
        self._token, self._until = token, began + (max(life * 0.8, life - 60) or inf)
        self._unproven += 1

    async def _ask(self) -> Reply:
        options, secret = self._options, self._options.client_secret.get_secret_value()
        fields = {"grant_type": "client_credentials", **options.params}
        headers = {"content-type": "application/x-www-form-urlencoded"}
        if options.scope:
            fields["scope"] = " ".join(options.scope)
        if self._places[0] == "header":
            headers["authorization"] = basic(quote_plus(options.client_id), quote_plus(secret))
        else:
            fields |= {"client_id": options.client_id, "client_secret": secret}
        try:
            return await self._send(Request("POST", options.token_url, headers, urlencode(fields)))
        except Refused as fault:  # no row is to blame
            raise Again(f"the token server: {fault.reason}", fault.detail, sign="unreachable") from None
