"""Turns many encoded messages into a table at once, wherever they came from.

They are joined into one message that lists them. Google's parser checks that and writes it out again, which settles
what the wire format leaves open, such as a field that is given twice. ptars then reads it into Arrow.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ptars
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError, EncodeError
from google.protobuf.message_factory import GetMessageClass

from levada.formats.protobuf.columns import Mirror

_BROKEN = (DecodeError, EncodeError, ValueError, TypeError)
_UNFIT = "the message holds a time or a JSON value that its column cannot"


class Decoded(NamedTuple):
    rows: pa.Table
    """One for each message that is not broken, in their order."""
    broken: dict[int, str]
    """The reason for each of the others, by its index."""


class Decoder:
    def __init__(self, message: Descriptor) -> None:
        self._name = message.full_name
        mirror = Mirror()
        mirrored, self._finish = mirror.message(message)
        self._joined = GetMessageClass(_listing(DescriptorPool(), FileDescriptorProto(), type=Field.TYPE_BYTES))
        beside = FileDescriptorProto(dependency=[message.file.name])
        self._checked = GetMessageClass(_listing(message.file.pool, beside, type_name=f".{message.full_name}"))
        listing = _listing(DescriptorPool(), mirror.file, **mirrored)
        self._reader = ptars.HandlerPool([listing.file]).get_for_message(listing)

    def decode(self, messages: Sequence[bytes] | pa.Array) -> Decoded:
        """Null is no message, and counts as broken."""
        messages = messages.to_pylist() if isinstance(messages, pa.Array) else messages
        try:
            values, broken = self._read(messages), dict[int, str]()
        except _BROKEN:
            values, broken = self._read_whole_ones(messages)
        values, unfit = self._finish(values)
        rows = pa.Table.from_struct_array(values) if pa.types.is_struct(values.type) else pa.table({"value": values})
        if unfit is None:
            return Decoded(rows, broken)
        indexes = pa.array([index for index in range(len(messages)) if index not in broken])
        return Decoded(rows.filter(pc.invert(unfit)), broken | dict.fromkeys(indexes.filter(unfit).to_pylist(), _UNFIT))

    def _read_whole_ones(self, messages: Sequence[bytes]) -> tuple[pa.Array, dict[int, str]]:
        broken = self._faults(messages, self._check)
        try:
            return self._read([message for index, message in enumerate(messages) if index not in broken]), broken
        except ValueError:  # only ptars, which is slow to call, refuses a proto2 text that is not UTF-8
            broken = self._faults(messages, self._read)
            return self._read([message for index, message in enumerate(messages) if index not in broken]), broken

    def _faults(self, messages: Sequence[bytes], attempt: Callable[[list[bytes]], object]) -> dict[int, str]:
        faults = {}
        for index, message in enumerate(messages):
            try:
                attempt([message])
            except _BROKEN as error:
                fault = "lacks a required field" if isinstance(error, EncodeError) else "is damaged or of another type"
                faults[index] = f"the message, read as `{self._name}`, {fault}"
        return faults

    def _check(self, messages: Sequence[bytes]) -> Any:
        return self._checked.FromString(self._joined(items=messages).SerializeToString()).SerializeToString()

    def _read(self, messages: Sequence[bytes]) -> pa.Array:
        return self._reader.list_to_record_batch([self._check(messages)])[0].flatten()


def _listing(pool: DescriptorPool, file: FileDescriptorProto, **item: Any) -> Descriptor:
    """Adds the file to the pool, with a message that is a list of such items."""
    file.name = "levada/listing.proto"
    file.message_type.add(name="LevadaListing").field.add(name="items", number=1, label=Field.LABEL_REPEATED, **item)
    pool.Add(file)
    return pool.FindMessageTypeByName("LevadaListing")
