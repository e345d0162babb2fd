"""The options that say how files are read."""

import codecs
from collections.abc import Iterator
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Literal

import duckdb
from pydantic import AfterValidator, BeforeValidator, Field

from levada.base import sql
from levada.kit.fields import ColumnType, Location, Names, listed
from levada.kit.options import Mistake, Options
from levada.types.reading import Reading

if TYPE_CHECKING:
    from levada.formats.protobuf.decoder import Decoder


def _character(text: str) -> str:
    text = {"\\t": "\t", "tab": "\t", "none": ""}.get(text.lower(), text)
    if len(text) > 1 or not text.isascii() or text in ("\r", "\n"):
        raise ValueError('expected one ASCII character, such as ";"')
    return text


def _encoding(name: str) -> str:
    try:
        "a".encode(name)  # refuses codecs that are not for text
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f"unknown encoding `{name}`; try utf-8, utf-16, cp1252 or latin-1") from None


def _date_formats(formats: list[str]) -> list[str]:
    if not all("%" in text for text in formats):
        raise ValueError('expected a format with % codes, such as "%d/%m/%Y" or "%m/%d/%Y"')
    for text in formats:
        try:
            sql.query(f"select try_strptime('', {sql.literal(text)})")
        except duckdb.Error as error:
            raise ValueError(sql.explain(error)) from None
    return formats


Character = Annotated[str, AfterValidator(_character)]


class ReaderOptions(Options):
    format: Literal["csv", "tsv", "json", "ndjson", "jsonl", "parquet", "orc", "avro", "protobuf", "excel"] | None = (
        Field(None, description="Default: by each file's extension.")
    )
    columns: dict[str, ColumnType] = Field({}, description="Types for the columns that should not be inferred.")
    delimiter: Character | None = Field(None, description="Default: detected among comma, semicolon, tab and `|`.")
    quote: Character = Field('"', description="The character that encloses a field, or `none`.")
    escape: Character | None = Field(None, description="A character, such as a backslash, that escapes the next one.")
    header: bool | list[str] | None = Field(
        None,
        description="`true` takes the first row for the names whatever it holds. For a file without a header, "
        "give `false` or a list of names. Default: the header is looked for.",
    )
    skip: int = Field(0, ge=0, description="Lines to pass over at the top of each file.")
    encoding: Annotated[str, AfterValidator(_encoding)] = Field("utf-8", description="Of text files.")
    date_format: Annotated[Names, AfterValidator(_date_formats)] = Field(
        [], description="How dates are spelled where a file does not settle it, such as `%d/%m/%Y`. One or several."
    )
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark, where a file does not settle it.")
    sheet: str | None = Field(None, description="A workbook's sheet, by name. Default: the one that holds a table.")
    nulls: Names = Field([], description="What stands for null in CSV and Excel besides an empty cell, such as `NA`.")
    proto: Location | None = Field(None, description="For protobuf: a `.proto` file or a descriptor set.")
    proto_paths: Annotated[list[Location], BeforeValidator(listed, json_schema_input_type=str | list[str])] = Field(
        [], description="The folders that its imports start from, besides its own."
    )
    message: str | None = Field(None, description="The protobuf message that the files hold. Default: the only one.")
    framing: Literal["delimited", "single"] = Field(
        "delimited", description="Whether a file holds many messages, each after its length as a varint, or one."
    )

    def mistakes(self) -> Iterator[Mistake]:
        if self.proto is None:
            if self.format == "protobuf":
                yield Mistake("protobuf needs `proto`: a .proto file or a descriptor set", "format")
            for option in sorted({"proto_paths", "message", "framing"} & self.model_fields_set):
                yield Mistake(f"`{option}` needs `proto`", option)
        elif self.format not in (None, "protobuf"):
            yield Mistake(f"`proto` describes protobuf, and the format is {self.format}", "proto")
        elif not all(map(find_spec, ("ptars", "grpc_tools"))):
            yield Mistake("reading protobuf needs an extra; install Levada again as levada[protobuf]", "proto")
        else:
            try:
                _ = self.decoder
            except Mistake as mistake:
                yield mistake

    @cached_property
    def decoder(self) -> "Decoder":
        from levada.formats.protobuf.decoder import Decoder
        from levada.formats.protobuf.schema import describe

        assert self.proto
        path, *folders = (place.beside(place.text) for place in (self.proto, *self.proto_paths))
        return Decoder(describe(path, self.message, folders))

    @property
    def reading(self) -> Reading:
        # A format for dates also says which way round the timestamps beside them are.
        orders = {text.index("%d") < text.index("%m") for text in self.date_format if "%d" in text and "%m" in text}
        return Reading(self.decimal, orders.pop() if len(orders) == 1 else None, tuple(self.date_format))
