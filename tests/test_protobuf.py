import base64
import gzip
import io
import json
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from google.protobuf import proto
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from hypothesis import given
from hypothesis import strategies as st
from project import counts

from levada.formats import protobuf
from levada.formats.protobuf.decoder import Decoder
from levada.formats.protobuf.schema import describe
from levada.types.names import type_name

EVERYTHING = """
syntax = "proto3";
package shop;
import "google/protobuf/any.proto";
import "google/protobuf/duration.proto";
import "google/protobuf/empty.proto";
import "google/protobuf/field_mask.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/type/date.proto";
enum Size { SMALL = 0; LARGE = 1; }
message Line { int32 count = 1; optional string note = 2; repeated google.protobuf.Timestamp seen = 3; }
message All {
  int32 i32 = 1; sint32 s32 = 2; sfixed32 sf32 = 3; int64 i64 = 4; sint64 s64 = 5; sfixed64 sf64 = 6;
  uint32 u32 = 7; fixed32 f32 = 8; uint64 u64 = 9; fixed64 f64 = 10; float single = 11; double twice = 12;
  bool flag = 13; string text = 14; bytes raw = 15; Size size = 16; optional int32 maybe = 17;
  oneof choice { int32 number = 18; string word = 19; }
  Line line = 20; repeated Line lines = 21; repeated sint64 numbers = 22; map<string, int32> stock = 23;
  map<int64, Line> by_id = 24; google.protobuf.Timestamp at = 25; google.protobuf.Duration took = 26;
  google.protobuf.Int64Value wrapped = 27; google.protobuf.Struct extra = 28; google.protobuf.Any anything = 29;
  google.protobuf.Empty nothing = 30; google.protobuf.FieldMask mask = 31; All parent = 32; google.type.Date day = 33;
}
"""
ORDER = 'syntax = "proto3"; message Order { int64 id = 1; int32 count = 2; optional string note = 3; }'
LINE = 'struct("count" integer, "note" text, "seen" timestamptz[])'
NO_LINE = {"count": 0, "note": None, "seen": []}
# Each field's column type, its value when unset, a value to send, and what that becomes if it is something else.
FIELDS = {
    **dict.fromkeys(("i32", "s32", "sf32"), ("integer", 0, -(2**31))),
    **dict.fromkeys(("i64", "s64", "sf64"), ("bigint", 0, -(2**63))),
    **dict.fromkeys(("u32", "f32"), ("uinteger", 0, 2**32 - 1)),
    **dict.fromkeys(("u64", "f64"), ("ubigint", 0, 2**64 - 1)),
    "single": ("float", 0, 1.5),
    "twice": ("double", 0, 0.1),
    "flag": ("boolean", False, True),
    "text": ("text", "", "Funchal ☀"),
    "raw": ("blob", b"", b"\xff\x00"),
    "size": ("text", "SMALL", "LARGE"),
    "maybe": ("integer", None, 0),
    "number": ("integer", None, 0),
    "word": ("text", None, None),
    "line": (LINE, None, {}, NO_LINE),
    "lines": (f"{LINE}[]", [], [{"note": ""}], [{**NO_LINE, "note": ""}]),
    "numbers": ("bigint[]", [], [0, -1]),
    "stock": ("map(text, integer)", [], {"b": 0, "": 2, "a": 1}, [("", 2), ("a", 1), ("b", 0)]),
    "by_id": (f"map(bigint, {LINE})", [], {0: {}}, [(0, NO_LINE)]),
    "at": ("timestamptz", None, {"seconds": 253402300799, "nanos": 1000}, datetime(9999, 12, 31, 23, 59, 59, 1, UTC)),
    "took": ("decimal(21,9)", None, {"seconds": -90, "nanos": -1}, Decimal("-90.000000001")),
    "wrapped": ("bigint", None, {}, 0),
    "extra": ("json", None, {"a": [1.5, None]}, '{"a":[1.5,null]}'),
    "anything": ('struct("type_url" text, "value" blob)', None, {"type_url": "x/y", "value": b"1"}),
    "nothing": ("json", None, {}, "{}"),
    "mask": ('struct("paths" text[])', None, {"paths": ["a.b"]}),
    "parent": ("json", None, None),
    "day": ('struct("year" integer, "month" integer, "day" integer)', None, {"year": 2026, "month": 3, "day": 0}),
}


def compiled(path, text, name=None):
    path.write_text(text)
    message = describe(path, name)
    return GetMessageClass(message), Decoder(message)


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("proto") / "all.proto", EVERYTHING, "All")


@pytest.fixture(scope="module")
def order(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("proto") / "order.proto", ORDER)[0]


@pytest.fixture
def orders(project):
    project.write("order.proto", ORDER)
    return project.pipeline(files={"proto": "order.proto"})


def delimited(*messages):
    stream = io.BytesIO()
    for message in messages:
        proto.serialize_length_prefixed(message, stream)
    return stream.getvalue()


def test_every_field_type_has_its_column_type_and_keeps_its_values(everything):
    message, decoder = everything
    full = message(**{name: field[2] for name, field in FIELDS.items()})
    rows, broken = decoder.decode(pa.array([b"", full.SerializeToString()]))
    assert {field.name: type_name(field.type) for field in rows.schema} == {n: f[0] for n, f in FIELDS.items()}
    assert rows.to_pylist() == [{name: field[index] for name, field in FIELDS.items()} for index in (1, -1)]
    assert not broken


def test_every_field_type_reaches_a_table(project, everything):
    project.write("all.proto", EVERYTHING)
    project.write("inbox/a.pb", delimited(everything[0](), everything[0](**{n: f[2] for n, f in FIELDS.items()})))
    assert counts(project.pipeline(files={"proto": "all.proto", "message": "All"}).run()) == {"read": 2, "written": 2}
    assert project.column("u64", by="u64") == [0, 2**64 - 1]


def test_a_message_within_itself_is_json_with_its_zeros(tmp_path):
    node, decoder = compiled(tmp_path / "a.proto", 'syntax = "proto3"; message N { int32 n = 1; repeated N kids = 2; }')
    (row,) = decoder.decode([node(kids=[{"kids": [{"n": 2}]}]).SerializeToString()]).rows.to_pylist()
    assert row == {"n": 0, "kids": ['{"kids":[{"kids":[],"n":2}],"n":0}']}


def test_the_wire_format_decides_between_repeats_and_unknown_enum_numbers_are_kept(everything):
    message, decoder = everything
    first, second = message(number=1, stock={"a": 1}, line={"count": 3}), message(word="w", stock={"a": 2}, size=7)
    (row,) = decoder.decode([first.SerializeToString() + second.SerializeToString()]).rows.to_pylist()
    assert (row["number"], row["word"], row["stock"], row["size"]) == (None, "w", [("a", 2)], "7")
    assert row["line"]["count"] == 3


def test_nanoseconds_are_kept_and_a_time_that_cannot_be_is_its_own_reject(everything):
    message, decoder = everything
    sent = [message(at={"nanos": 1}), message(lines=[{"seen": [{"seconds": 2**62}]}]), message(at={"nanos": -5})]
    rows, broken = decoder.decode([b"\xff", *(each.SerializeToString() for each in sent)])
    assert (rows["at"].type.unit, rows["at"][0].value, rows.num_rows, sorted(broken)) == ("ns", 1, 1, [0, 2, 3])


@given(st.lists(st.binary(max_size=6) | st.just(b"\x08\x05"), max_size=12))
def test_any_bytes_are_a_row_or_broken_as_the_reference_parser_says(everything, messages):
    message, decoder = everything
    rows, broken = decoder.decode(messages)
    expected = {}
    for index, encoded in enumerate(messages):
        try:
            expected[index] = message.FromString(encoded).i32
        except DecodeError:
            assert index in broken
    assert rows["i32"].to_pylist() == list(expected.values())


@pytest.mark.parametrize(
    "text",
    [
        'syntax = "proto2"; message M { required int32 id = 1; optional int32 n = 2 [default = 5]; }',
        'edition = "2023"; message M { int32 id = 1 [features.field_presence = LEGACY_REQUIRED]; int32 n = 2; }',
    ],
)
def test_older_and_newer_syntaxes(tmp_path, text):
    rows, broken = compiled(tmp_path / "m.proto", text)[1].decode([b"\x08\x00", b"\x10\x01"])
    assert rows.to_pylist() == [{"id": 0, "n": None}]
    assert broken == {1: "the message, read as `M`, lacks a required field"}


def test_null_and_text_that_is_not_utf8_are_broken(tmp_path):
    decoder = compiled(tmp_path / "m.proto", 'syntax = "proto2"; message M { optional string s = 1; }')[1]
    rows, broken = decoder.decode(pa.array([b"\x0a\x01\xe9", None, b"\x0a\x01e"]))
    assert (rows.to_pylist(), list(broken)) == ([{"s": "e"}], [0, 1])


def test_a_broken_message_is_one_reject(orders, order):
    orders.write("inbox/a.pb", delimited(order(id=1)) + b"\x03\x1a\x05a" + delimited(order(id=2, note=""), order()))
    assert counts(orders.run()) == {"read": 4, "written": 3, "rejected": 1}
    assert [tuple(row.values()) for row in orders.rows()] == [(0, 0, None), (1, 0, None), (2, 0, "")]
    (reject,) = orders.rows("out_rejects")
    assert reject["origin"] == "inbox/a.pb:row 2"
    assert base64.b64decode(json.loads(reject["row"])["_text"]) == b"\x1a\x05a"


def test_messages_across_blocks_in_a_compressed_file(orders, order, monkeypatch):
    monkeypatch.setattr(protobuf, "BLOCK", 202)
    orders.write("inbox/a.bin.gz", gzip.compress(delimited(*(order(id=n, note="x" * n * 7) for n in range(60)))))
    orders.run()
    assert orders.column("note") == ["x" * n * 7 for n in range(60)]


def test_a_file_that_was_cut_short_and_then_grows_loads_each_message_once(orders, order):
    content = delimited(*(order(id=n, note="some text") for n in (1, 2, 3)))
    orders.write("inbox/a.pb", content[:20])
    assert counts(orders.run()) == {"read": 2, "written": 1, "rejected": 1}
    orders.write("inbox/a.pb", content)
    orders.run()
    assert orders.column("id") == [1, 2, 3]


def test_single_message_files(orders, order):
    orders.write("inbox/a.pb", order(id=1, note="a").SerializeToString())
    assert "framing: single" in next(iter(orders.run().reasons))
    orders.pipeline(files={"proto": "order.proto", "framing": "single"}).run()
    orders.write("inbox/a.pb", order(id=1, note="a").SerializeToString() + order(count=2).SerializeToString())
    orders.run()
    assert orders.column("count", by="count") == [0, 2]


def test_an_impossible_length_refuses_the_file(orders):
    orders.write("inbox/a.pb", b"\xff" * 9)
    assert "above the limit of 64 MB" in next(iter(orders.run().reasons))


def test_imports_and_descriptor_sets(project):
    project.write("api/shop/money.proto", 'syntax = "proto3"; package shop; message Money { int64 cents = 1; }')
    sale = 'syntax = "proto3"; package shop; import "shop/money.proto"; message Sale { int32 id = 1; Money sum = 2; }'
    project.write("api/shop/sale.proto", sale)
    project.write("inbox/a.pb", b"\x04\x12\x02\x08\x07")
    assert "`proto_paths`" in project.pipeline(files={"proto": "api/shop/sale.proto"}).mistakes()
    project.pipeline(files={"proto": "api/shop/sale.proto", "proto_paths": "api"}).run()

    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Iapi", "-osale.desc", "shop/sale.proto"]
    subprocess.run(protoc, cwd=project.root, check=True)
    assert "--include_imports" in project.pipeline(files={"proto": "sale.desc"}).mistakes()
    subprocess.run([*protoc, "--include_imports"], cwd=project.root, check=True)
    project.pipeline(files={"proto": "sale.desc"}, delta={"path": "again"}).run()
    assert project.rows() == project.rows("again") == [{"id": 0, "sum": {"cents": 7}}]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (ORDER, {"format": "protobuf"}, "protobuf needs `proto`"),
        (ORDER, {"message": "Order"}, "`message` needs `proto`"),
        (ORDER, {"proto": "b.proto"}, "cannot read"),
        (ORDER, {"proto": "pipeline.yaml"}, "expected a file named *.proto"),
        (ORDER, {"proto": "a.proto", "format": "csv"}, "the format is csv"),
        (ORDER, {"proto": "a.proto", "message": "Oder"}, "did you mean `Order`?"),
        (ORDER + "message Other {}", {"proto": "a.proto"}, "choose from Order, Other"),
        (ORDER + "\nmessage {", {"proto": "a.proto"}, "a.proto:2:9"),
        ('syntax = "proto2"; message M { optional group G = 1 {} }', {"proto": "a.proto"}, "`M.g` is a group"),
    ],
)
def test_mistakes_are_found_before_a_run(project, text, options, message):
    project.write("a.proto", text)
    found = project.pipeline(files=options).mistakes()
    assert message in found and found.startswith("pipeline.yaml:")
