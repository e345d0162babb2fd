"""A web address with a scheme, its host in lower case, and no default port."""

import re
import unicodedata
from ipaddress import ip_address
from urllib.parse import SplitResult, urlsplit

import idna

_PORTS = {"http": 80, "https": 443, "ftp": 21}
_LABELS = re.compile(r"(?!-)[a-z0-9_-]{1,63}(?<!-)(?:\.(?!-)[a-z0-9_-]{1,63}(?<!-))*")


def normalise(text: str) -> str | None:
    if (found := split(text)) is None:
        return None
    parts, host = found
    # Without a scheme, only what looks like a site is taken for one: not a word, and not an email address.
    if not parts.scheme and ("@" in parts.netloc or not re.search(r"\.[^\W\d][\w-]+$", host)):
        return None
    if (scheme := parts.scheme or "https") not in _PORTS:
        return None
    user, port = "".join(parts.netloc.rpartition("@")[:2]), parts.port
    place = user + (f"[{host}]" if ":" in host else host) + ("" if port in (None, _PORTS[scheme]) else f":{port}")
    return parts._replace(scheme=scheme, netloc=place, path=parts.path or "/").geturl().replace(" ", "%20")


def split(text: str) -> tuple[SplitResult, str] | None:
    """The parts of an address whose scheme may be missing, and its checked host."""
    if re.search(r"[\x00-\x1f]|^(?:\w*:?//)?[^/?#]*[ \\]", text):
        return None
    try:
        parts = urlsplit(text if re.match(r"(?i)(?:[a-z][a-z0-9+.-]*:)?//", text) else f"//{text}")
        host, _ = parts.hostname or "", parts.port  # reading the port checks it
        if ":" in host or re.fullmatch(r"[0-9.]+", host):
            return parts, str(ip_address(host))
        if not host.isascii():
            host = unicodedata.normalize("NFKC", host).replace("\u3002", ".")
        host = host.removesuffix(".")
        encoded = host if host.isascii() else idna.encode(host, uts46=True).decode()
    except ValueError:
        return None
    return (parts, host) if len(encoded) <= 253 and _LABELS.fullmatch(encoded) else None
