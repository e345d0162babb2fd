import json
import re
import smtplib
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from email.message import EmailMessage
from email.utils import formatdate
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from levada.kit.components import Alert
from levada.kit.fields import Duration, Names, Secret, listed
from levada.kit.options import Mistake
from levada.kit.summary import Summary

_TRIES = 3
Occasion = Literal["failure", "rejects", "success"]


def _matching(pattern: str, expected: str) -> AfterValidator:
    """Checked here, because the HTTP library would quote a wrong secret in its error."""

    def check(secret: SecretStr) -> SecretStr:
        if not re.fullmatch(pattern, text := secret.get_secret_value().strip()):  # as read from a file
            raise ValueError(f"expected {expected}")
        return SecretStr(text)

    return AfterValidator(check)


Url = Annotated[Secret, _matching(r"(?i)https?://[!-~]+", "a URL that starts with https:// or http://, without spaces")]
Header = Annotated[Secret, _matching("[ -~]*", "one line of ASCII")]


class Message(Alert):
    on: Annotated[list[Occasion], BeforeValidator(listed, json_schema_input_type=Occasion | list[Occasion])] = Field(
        ["failure", "rejects"], description="The outcomes to tell of."
    )
    timeout: Duration = Field(10, description="For each try. Default: `10s`.")


class Slack(Message):
    """Posts the run's counts and the cause to a Slack channel."""

    example = 'slack: {webhook: "${SLACK_WEBHOOK}"}'
    shorthand = "webhook"

    webhook: Url = Field(description="The URL of an incoming webhook.")

    def send(self, summary: Summary, owner: Mapping[str, str]) -> None:
        # Slack reads these three as markup even with formatting off, and `<!channel>` would call everyone.
        text = "\n".join(_lines(summary, owner))[:3000].replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        _post(
            self.webhook,
            {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False},
            {},
            self.timeout,
        )


class Webhook(Message):
    """Posts the summary of `run --json`, with `owner` and a readable `text`."""

    example = "webhook: {url: https://ops.example.com/levada, on: [failure, rejects, success]}"
    shorthand = "url"

    url: Url = Field(description="Where to post.")
    headers: dict[str, Header] = Field({}, description="Such as `Authorization`.")

    def send(self, summary: Summary, owner: Mapping[str, str]) -> None:
        headers = {name: value.get_secret_value() for name, value in self.headers.items()}
        _post(
            self.url,
            {**summary.as_dict(), "owner": owner, "text": "\n".join(_lines(summary, owner))},
            headers,
            self.timeout,
        )


class Email(Message):
    """Sends the run's counts and the cause through an SMTP server."""

    example = 'email: {to: growth@example.com, host: smtp.example.com, user: levada, password: "${SMTP_PASSWORD}"}'

    host: str = Field(description="The SMTP server.")
    port: int = Field(587, description="Its port.")
    to: Names = Field([], description="Addresses. Default: `owner.email`.")
    sender: str | None = Field(None, alias="from", description="Default: the first of `to`.")
    user: str | None = Field(None, description="To log in with.")
    password: Secret | None = Field(None, description="To log in with.")
    security: Literal["starttls", "tls", "none"] | None = Field(
        None, description="Default: `tls` on port 465, `none` for this machine, else `starttls`."
    )

    def mistakes(self) -> Iterator[Mistake]:
        if (self.user is None) != (self.password is None):
            yield Mistake("give both `user` and `password`, or neither", "user", "password")

    def send(self, summary: Summary, owner: Mapping[str, str]) -> None:
        if not (to := self.to or list(filter(None, [owner.get("email")]))):
            raise ValueError("give `to`, or an `owner` with an `email`")
        message, lines = EmailMessage(), _lines(summary, owner)
        message["Subject"], message["Date"] = " ".join(lines[0].split()), formatdate()
        message["From"], message["To"] = self.sender or to[0], ", ".join(to)
        message.set_content("\n".join(lines))
        is_local = self.host in ("localhost", "127.0.0.1", "::1")
        security = self.security or ("tls" if self.port == 465 else "none" if is_local else "starttls")
        settings: dict[str, Any] = {"context": ssl.create_default_context()} if security == "tls" else {}
        connect = smtplib.SMTP_SSL if security == "tls" else smtplib.SMTP
        with connect(self.host, self.port, "localhost", timeout=self.timeout, **settings) as server:
            if security == "starttls":
                server.starttls(context=ssl.create_default_context())
            if self.user and self.password:
                server.login(self.user, self.password.get_secret_value())
            server.send_message(message)


def _lines(summary: Summary, owner: Mapping[str, str]) -> list[str]:
    outcome = {"ok": "succeeded", "rejects": "rejected some rows", "failed": "failed"}[summary.status]
    owners = [f"Owner: {', '.join(owner.values())}"] if owner else []
    causes = [*filter(None, [summary.error]), *summary.main_reasons()]
    return [f"Levada: {summary.pipeline} {outcome}", summary.counts, *causes, *owners]


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would take the headers to a host that the pipeline does not name."""

    def redirect_request(self, *_: object) -> None:
        return None


def _post(url: SecretStr, body: Mapping[str, Any], headers: Mapping[str, str], timeout: float) -> None:
    headers = {"Content-Type": "application/json", **headers}
    request = urllib.request.Request(url.get_secret_value(), json.dumps(body).encode(), headers)
    for tries in range(1, _TRIES + 1):
        try:
            urllib.request.build_opener(_NoRedirects).open(request, timeout=timeout).close()
            return
        except urllib.error.HTTPError as error:
            if tries == _TRIES or not (error.code == 429 or error.code >= 500):
                raise
            pause = error.headers.get("Retry-After", "")
            time.sleep(min(int(pause) if pause.isdigit() else 0.5 * tries, timeout))
