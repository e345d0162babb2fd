from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from levada.types.convert import convert, simplify
from levada.types.names import JSON, parse_type
from levada.types.objects import from_objects
from levada.types.reading import Reading

LOST = object()


def converted(value, kind, source=None, **reading):
    values, lost = convert(pa.array([None, value], source), parse_type(kind), Reading(**reading))
    assert values.type == parse_type(kind)
    assert values[0].as_py() is None
    return values[1].as_py() if lost is None else LOST


@pytest.mark.parametrize(
    ("text", "kind", "expected"),
    [
        ("7.0", "integer", 7),
        ("1.75", "bigint", LOST),
        ("007", "bigint", LOST),
        ("+46701234567", "bigint", LOST),
        ("0x10", "bigint", LOST),
        (" 12 ", "bigint", 12),
        ("1e3", "bigint", 1000),
        ("1e999", "bigint", LOST),
        ("2147483647", "integer", 2**31 - 1),
        ("2147483648", "integer", LOST),
        ("-128", "tinyint", -128),
        ("-1", "ubigint", LOST),
        ("9223372036854775807", "bigint", 2**63 - 1),
        ("9223372036854775808", "bigint", LOST),
        ("1,234,567", "bigint", 1234567),
        ("1,234", "bigint", LOST),
        ("1.234,5", "double", 1234.5),
        ("1\u00a0234,5", "double", 1234.5),
        ("1'234.5", "double", 1234.5),
        ("(12.5)", "double", -12.5),
        ("12.5-", "double", -12.5),
        ("\u221212.5", "double", -12.5),
        (".5", "double", 0.5),
        ("0.30000000000000004", "double", 0.1 + 0.2),
        ("9007199254740993", "double", LOST),
        ("0.12345678901234567890", "double", LOST),
        ("1e400", "double", LOST),
        ("1e-400", "double", LOST),
        ("-Infinity", "double", float("-inf")),
        ("16777217", "float", LOST),
        ("1.50", "decimal(10,2)", Decimal("1.50")),
        ("1.500", "decimal(10,2)", Decimal("1.50")),
        ("1.505", "decimal(10,2)", LOST),
        ("123456789", "decimal(10,2)", LOST),
        ("0.05", "decimal(2,2)", Decimal("0.05")),
        ("NaN", "decimal(10,2)", LOST),
        ("TRUE", "boolean", True),
        ("NO", "boolean", LOST),
        ("2026-02-30", "date", LOST),
        ("2026/3/4", "date", date(2026, 3, 4)),
        ("31.03.2026", "date", date(2026, 3, 31)),
        ("3/31/2026", "date", date(2026, 3, 31)),
        ("03/03/2026", "date", date(2026, 3, 3)),
        ("01/02/2026", "date", LOST),
        ("01-02-26", "date", LOST),
        ("4 March 2026", "date", date(2026, 3, 4)),
        ("Mar 4, 2026", "date", date(2026, 3, 4)),
        ("2026-03-04 00:00:00", "date", date(2026, 3, 4)),
        ("2026-03-04 10:00:00", "date", LOST),
        ("2026-03-04T01:00:00+05:30", "timestamp", datetime(2026, 3, 3, 19, 30)),
        ("2026-03-04 01:00-0100", "timestamptz", datetime(2026, 3, 4, 2, tzinfo=UTC)),
        ("3/31/2026 12:05 AM", "timestamp", datetime(2026, 3, 31, 0, 5)),
        ("3/31/2026 1:05:07 pm", "timestamp", datetime(2026, 3, 31, 13, 5, 7)),
        ("2026-03-04 10:00:00.1234560", "timestamp", datetime(2026, 3, 4, 10, 0, 0, 123456)),
        ("2026-03-04 10:00:00.1234567", "timestamp", LOST),
        ("2026-03-04 25:00:00", "timestamp", LOST),
        ("9:30", "time", time(9, 30)),
        ("09:30:00.1234567", "time", LOST),
        ("[1, 2]", "bigint[]", [1, 2]),
        ("[1, 2.5]", "bigint[]", LOST),
        ('{"a": 1}', "struct(a integer, b text)", {"a": 1, "b": None}),
        ('{"a": 1, "c": 2}', "struct(a integer)", LOST),
        ("oops", "struct(a integer)", LOST),
        ("", "bigint", LOST),
    ],
)
def test_text(text, kind, expected):
    assert converted(text, kind) == expected


@pytest.mark.parametrize(
    ("text", "kind", "reading", "expected"),
    [
        ("007", "bigint", {"asked": True}, 7),
        ("+0.50", "double", {"asked": True}, 0.5),
        ("no", "boolean", {"asked": True}, False),
        ("{oops", "json", {"asked": True}, LOST),
        ("1,234", "double", {"decimal": ","}, 1.234),
        ("1.234", "double", {"decimal": ","}, 1234),
        ("1.234", "decimal(10,3)", {"decimal": ","}, 1234),
        ("1,234", "double", {"decimal": "."}, 1234),
        ("01/02/2026", "date", {"day_first": False}, date(2026, 1, 2)),
        ("3-Nov-23", "date", {"date_format": ("%d-%b-%y",)}, date(2023, 11, 3)),
        ("20260304", "date", {"date_format": ("%Y%m%d",)}, date(2026, 3, 4)),
        ("1/2/26", "date", {"date_format": ("%d/%m/%Y",)}, LOST),
        ("03/31/2026", "date", {"date_format": ("%d/%m/%Y",), "day_first": True}, LOST),
    ],
)
def test_text_with_what_the_pipeline_says(text, kind, reading, expected):
    assert converted(text, kind, **reading) == expected


@pytest.mark.parametrize(
    ("value", "source", "kind", "expected"),
    [
        (2.7, None, "bigint", LOST),
        (2.0, None, "bigint", 2),
        (1e20, None, "decimal(38,0)", 10**20),
        (2**53 + 1, None, "double", LOST),
        (300, None, "tinyint", LOST),
        (5, None, "decimal(10,2)", 5),
        (0.1, pa.float32(), "double", 0.1),
        (0.1, None, "decimal(10,2)", Decimal("0.10")),
        (Decimal("0.00000001"), None, "text", "0.00000001"),
        (Decimal("0.50"), None, "text", "0.50"),
        (True, None, "bigint", LOST),
        (datetime(2026, 3, 4, 10), None, "date", LOST),
        (datetime(1969, 12, 31), None, "date", date(1969, 12, 31)),
        (date(9999, 12, 31), None, "timestamp", datetime(9999, 12, 31)),
        (1, pa.timestamp("ns"), "timestamp", LOST),
        (datetime(2026, 3, 4, 10, 0, 10), None, "text", "2026-03-04 10:00:10"),
        (timedelta(seconds=100), None, "text", "PT100S"),
        (b"\xff", None, "text", LOST),
        ([1.5, float("nan")], None, "text", '[1.5,"NaN"]'),
        ([1, 2**40], None, "integer[]", LOST),
        ({"A": 1}, None, "struct(a double)", {"a": 1.0}),
        ([("1", 2)], pa.map_(pa.string(), pa.int8()), "map(integer, bigint)", [(1, 2)]),
        ([("x", 2)], pa.map_(pa.string(), pa.int8()), "map(integer, bigint)", LOST),
        (5, None, "bigint[]", LOST),
    ],
)
def test_typed_values(value, source, kind, expected):
    assert converted(value, kind, source) == expected


@given(st.lists(st.decimals(allow_nan=False, allow_infinity=False) | st.floats(allow_nan=False) | st.integers()))
@pytest.mark.parametrize(
    "kind", ["smallint", "bigint", "ubigint", "float", "double", "decimal(12,3)", "decimal(38,20)"]
)
def test_a_number_is_the_same_number_or_is_lost(kind, numbers):
    values, lost = convert(pa.array(map(str, numbers), pa.string()), parse_type(kind))
    for index, (number, back) in enumerate(zip(numbers, values.cast(pa.string()).to_pylist(), strict=True)):
        assert lost[index].as_py() if back is None else Decimal(back) == Decimal(str(number))


def test_numbers_in_json_keep_all_their_digits():
    text = '{"a": [0.12345678901234567890123, "0.12345678901234567890123"], "b": 123456789012345678901234567890}'
    values, _ = convert(pa.array([text]).cast(JSON), parse_type("struct(a json, b decimal(38,0))"))
    assert values.to_pylist() == [
        {"a": '[0.12345678901234567890123,"0.12345678901234567890123"]', "b": 123456789012345678901234567890}
    ]


def test_rare_arrow_types_become_plain_ones():
    union = pa.UnionArray.from_dense(
        pa.array([1], pa.int8()), pa.array([0], pa.int32()), [pa.array([1]), pa.array(["x"])]
    )
    rows = {
        "half": pa.array([1.5], pa.float16()),
        "coded": pa.array(["a"]).dictionary_encode(),
        "uuid": pa.array([UUID(int=1).bytes], pa.uuid()),
        "huge": pa.array([Decimal("1" * 50)], pa.decimal256(50, 0)),
        "tiny": pa.array([Decimal("0.00000001")], pa.decimal256(50, 8)),
        "fixed": pa.array([[1, 2]], pa.list_(pa.int8(), 2)),
        "views": pa.array([["a"]], pa.large_list(pa.string_view())),
        "either": union,
        "zoned": pa.array([0], pa.timestamp("s", "Asia/Tokyo")),
    }
    assert simplify(pa.table(rows)).to_pylist() == [
        {
            "half": 1.5,
            "coded": "a",
            "uuid": str(UUID(int=1)),
            "huge": "1" * 50,
            "tiny": "0.00000001",
            "fixed": [1, 2],
            "views": ["a"],
            "either": '"x"',
            "zoned": datetime(1970, 1, 1, tzinfo=UTC),
        }
    ]


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([1, 2.5, None], [1.0, 2.5, None]),
        ([1, "a"], ["1", "a"]),
        ([True, 2], ["true", "2"]),
        ([2**70, None], [2**70, None]),
        ([2**53 + 1, 0.5], ["9007199254740993", "0.5"]),
        ([date(2026, 1, 1), datetime(2026, 1, 1, 5)], [datetime(2026, 1, 1), datetime(2026, 1, 1, 5)]),
        ([{"a": 1}, {"b": "x"}], [{"a": 1, "b": None}, {"a": None, "b": "x"}]),
        ([[1, "a"]], ['[1, "a"]']),
    ],
)
def test_python_values_of_several_types_lose_nothing(objects, expected):
    assert from_objects(objects).to_pylist() == expected
