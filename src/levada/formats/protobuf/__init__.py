"""Files of protobuf messages: many, each after its length as a varint, or a single one."""

import base64
from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from levada.base.errors import Unreadable
from levada.formats.input import BLOCK, LONGEST_RECORD, Broken, Input, Piece, Tasks, check_length

_CUT_SHORT = "the file ends within this message"
_ONE_MESSAGE = "if the file holds one message with no length before it, set `framing: single`"


def read(source: Input) -> Tasks:
    if source.options.proto is None:
        raise Unreadable("protobuf files need `proto`: their .proto file or descriptor set")
    frames = _single(source) if source.options.framing == "single" else _delimited(source)
    return (partial(_piece, source, messages, rest) for messages, rest in frames)


def _single(source: Input) -> Iterator[tuple[list[bytes], bytes]]:
    with source.open() as stream:
        message = stream.read(LONGEST_RECORD + 1)
    check_length(len(message))
    source.saw(b"%d:%b" % (len(message), message))  # a longer message is another one, and not this one with more rows
    yield [message], b""


def _delimited(source: Input) -> Iterator[tuple[list[bytes], bytes]]:
    """Whole messages, and at the end what is left over. That is not counted as read, since it may yet be completed."""
    content, rest = b"", b""
    with source.open() as stream:
        for block in iter(lambda: stream.read(BLOCK // 2), b""):
            messages, end = _split(content := rest + block)
            source.saw(content[:end])
            rest = content[end:]
            yield messages, b""
    if rest:
        if source.size + len(rest) == len(content) and not source.options.decoder.decode([content]).broken:
            raise Unreadable(f"the file is not a stream of whole messages; {_ONE_MESSAGE}")
        yield [], rest


def _split(content: bytes) -> tuple[list[bytes], int]:
    """The whole messages at the start of the content, and where they end."""
    messages, end, size = [], 0, len(content)
    while end < size:
        length, start = content[end], end + 1
        if length > 127:
            length, start = _varint(content, end)
        if start + length > size:
            break
        end = start + length
        messages.append(content[start:end])
    return messages, end


def _varint(content: bytes, start: int) -> tuple[int, int]:
    """A length and the place after it, which is past the content if the length is cut short."""
    length = 0
    for count, byte in enumerate(content[start : start + 5]):
        length |= (byte & 127) << 7 * count
        if length > LONGEST_RECORD or (count == 4 and byte > 127):
            raise Unreadable(f"a message's length is above the limit of {LONGEST_RECORD >> 20} MB; {_ONE_MESSAGE}")
        if byte < 128:
            return length, start + count + 1
    return 0, len(content) + 1


def _piece(source: Input, messages: list[bytes], rest: bytes) -> Piece:
    rows, reasons = source.options.decoder.decode(messages)
    broken = [Broken(index + 1, reason, _shown(messages[index])) for index, reason in reasons.items()]
    numbers = pa.array([n + 1 for n in range(len(messages)) if n not in reasons], pa.int64()) if reasons else None
    if rest:
        broken.append(Broken(len(messages) + 1, _CUT_SHORT, _shown(rest)))
    return Piece(rows, len(messages), numbers, broken, typed=True)


def _shown(message: bytes) -> str:
    return base64.b64encode(message).decode()
