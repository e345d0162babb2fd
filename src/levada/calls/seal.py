"""Encrypts answers that may repeat personal data.

To open one takes its request and the resource's secret, with which one could as well ask the service.
"""

import hmac
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE = 12


class Seal:
    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()

    def name(self, request: bytes) -> bytes:
        """What to file the answer under. The request's own digest would let anyone test a guess."""
        return hmac.digest(self._secret, b"name" + request, "sha256")[:16]

    def close(self, request: bytes, answer: bytes) -> bytes:
        nonce = os.urandom(_NONCE)
        return nonce + self._cipher(request).encrypt(nonce, answer, None)

    def open(self, sealed: Mapping[bytes, bytes]) -> Iterator[tuple[bytes, bytes]]:
        """By request. One that is damaged is left out, and so asked for again."""
        for request, content in sealed.items():
            with suppress(InvalidTag, ValueError):
                yield request, self._cipher(request).decrypt(content[:_NONCE], content[_NONCE:], None)

    def _cipher(self, request: bytes) -> AESGCM:
        return AESGCM(hmac.digest(self._secret, b"seal" + request, "sha256"))
