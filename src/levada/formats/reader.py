"""The options that say how files are read."""

import codecs
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from levada.kit.fields import ColumnType, Names
from levada.kit.options import Options
from levada.types.reading import Reading


def _character(text: str) -> str:
    text = {"\\t": "\t", "tab": "\t", "none": ""}.get(text.lower(), text)
    if len(text) > 1 or not text.isascii() or text in ("\r", "\n"):
        raise ValueError('expected one character, such as ";"')
    return text


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f"unknown encoding `{name}`; try utf-8, utf-16, cp1252 or latin-1") from None


def _date_formats(formats: list[str]) -> list[str]:
    if not all("%" in text for text in formats):
        raise ValueError('expected a format with % codes, such as "%d/%m/%Y" or "%m/%d/%Y"')
    return formats


Character = Annotated[str, AfterValidator(_character)]


class ReaderOptions(Options):
    format: Literal["csv", "tsv", "json", "ndjson", "jsonl", "parquet", "orc", "avro", "excel"] | None = Field(
        None, description="Default: by each file's extension."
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

    @property
    def reading(self) -> Reading:
        # A format for dates also says which way round the timestamps beside them are.
        orders = {text.index("%d") < text.index("%m") for text in self.date_format if "%d" in text and "%m" in text}
        return Reading(self.decimal, orders.pop() if len(orders) == 1 else None, tuple(self.date_format))
