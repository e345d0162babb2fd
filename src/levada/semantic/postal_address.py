"""An address on one line. Its words and their case stay, since only a provider can tell what they mean."""

import re
import unicodedata

_PLACEHOLDERS = {"n/a", "#n/a", "n.a.", "na", "none", "null", "nan", "unknown", "undefined", "tbd", "not available"}


def normalise(text: str) -> str | None:
    lines = re.split(r"[,\r\n]", unicodedata.normalize("NFC", text))
    parts = (re.sub(r"[\s\x00-\x1f]+", " ", line).strip() for line in lines)
    address = ", ".join(filter(None, parts))
    return address if any(map(str.isalnum, address)) and address.lower() not in _PLACEHOLDERS else None
