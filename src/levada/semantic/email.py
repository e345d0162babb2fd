"""An email address in lower case."""

import re

# The plainest addresses, which are most, are valid at a glance. The full check takes fifty times as long.
_PLAIN = re.compile(r"[a-z0-9_+-]+(?:\.[a-z0-9_+-]+)*@(?:[a-z0-9]+(?:-[a-z0-9]+)*\.)+(?:[a-z]{2}|com|org|net|edu|gov)")


def normalise(text: str) -> str | None:
    if text.isascii() and len(text) <= 64 and _PLAIN.fullmatch(plain := text.lower()):
        return plain
    return checked(text)


def checked(text: str) -> str | None:
    from email_validator import EmailNotValidError, validate_email

    address = re.sub(r"(?i)^mailto:|^[^<>@]*<(?=[^<>]*>$)|(?<=\w)>$" if "<" in text else "(?i)^mailto:", "", text)
    try:
        found = validate_email(address, check_deliverability=False)
    except EmailNotValidError:
        return None
    return (found.ascii_email if address.isascii() and found.ascii_email else found.normalized).lower()
