import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stdout
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from levada.base.arrays import distinct_names, put, require, where
from levada.base.errors import Failure
from levada.base.text import as_code, folder_of
from levada.kit import changes
from levada.kit.batch import Scope
from levada.kit.components import Step
from levada.kit.fields import Parsed
from levada.kit.options import Mistake
from levada.kit.rows import AT, Chunks, Errors, Spool, at, numbered, visible
from levada.types.convert import simplify
from levada.types.objects import from_frame, from_objects, to_objects

_NO_ROWS_FAULT = (NameError, ImportError, MemoryError)


class Script(Parsed):
    title = "Python"

    def __init__(self, text: str) -> None:
        super().__init__(as_code(text))
        try:
            self._compiled = compile(self.text, "<code>", "exec")
        except SyntaxError as error:
            raise ValueError(f"line {error.lineno} of this Python does not parse: {error.msg}") from None
        if "transform" not in self._compiled.co_names:
            raise ValueError("the code must define `transform(value, row)`")

    @cached_property
    def transform(self) -> Callable[[Any, "Row"], Any]:
        names: dict[str, Any] = {"__name__": "transform"}
        exec(self._compiled, names)
        if getattr(names["transform"], "__code__", None) and names["transform"].__code__.co_argcount < 2:
            raise Failure("`transform` must take two arguments: transform(value, row)")
        return names["transform"]  # type: ignore[no-any-return]


class Function(Parsed):
    title = "module:name"

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._module, _, self._name = self.text.partition(":")
        self._folder = str(folder_of(text))
        if not all(part.isidentifier() for part in (*self._module.split("."), self._name)):
            raise ValueError("expected `module:name`, such as `models:score`")

    def __call__(self, rows: pa.Table) -> pa.Table:
        if self._folder not in sys.path:
            sys.path.insert(0, self._folder)
        try:
            result = getattr(importlib.import_module(self._module), self._name)(rows)
        except (Exception, SystemExit) as error:
            raise Failure(f"`{self.text}` failed: {type(error).__name__}: {error}") from error
        return from_frame(result)


class UnknownColumn(Failure, KeyError):
    __str__ = Failure.__str__


class Row(Mapping[str, Any]):
    """A row as a mapping. A column becomes Python values only when the function first reads it."""

    __slots__ = ("_columns", "_index", "_rows")

    def __init__(self, rows: pa.Table, columns: dict[str, list[Any]], index: int) -> None:
        self._rows, self._columns, self._index = rows, columns, index

    def __getitem__(self, name: str) -> Any:
        if name not in self._columns:
            try:
                self._columns[name] = to_objects(self._rows[require(self._rows.column_names, name)])
            except Failure as failure:
                raise UnknownColumn(str(failure)) from None
        return self._columns[name][self._index]

    def __iter__(self) -> Iterator[str]:
        yield from self._rows.column_names

    def __len__(self) -> int:
        return int(self._rows.num_columns)


class Python(Step):
    """Runs your own Python, in one of two forms.

    With `column` and `code`, `transform(value, row)` gives each row's new value. An exception is that row's error.

    With `function`, an Arrow table goes in, and an Arrow table or a pandas or Polars frame comes out. This suits
    models and other bulk work. An exception fails the run.
    """

    example = """
        python:
          column: message
          code: |
            def transform(value, row):
                return value.strip().capitalize()
    """

    column: str | None = Field(None, description="The column whose values `transform` gets.")
    into: str | None = Field(None, description="The column for the results. Default: `column`.")
    code: Script | None = Field(None, description="Python that defines `transform(value, row)`.")
    function: Function | None = Field(None, description="A function of a module beside the file, or an installed one.")
    chunked: bool = Field(
        False,
        description="Call `function` for each chunk, in bounded memory, and not once for all rows. "
        "Right when each row's result depends on that row alone.",
    )

    def mistakes(self) -> Iterator[Mistake]:
        if (self.column or self.code or self.into) if self.function else not (self.column and self.code):
            yield Mistake("give either `column` and `code`, or `function`")

    def reshapes(self) -> bool:
        return self.function is not None

    def run(self, chunks: Chunks, scope: Scope) -> Chunks:
        # One thread, since the user's code may not be safe in several. The spool settles the results' types.
        results = self._in_bulk(chunks, scope) if self.function else (self.apply(rows, scope) for rows in chunks)
        with redirect_stdout(sys.stderr):  # what the code prints must not mix with the rows
            spool = Spool(scope.batch.scratch, results)
        yield from spool.drain()

    def apply(self, rows: pa.Table, scope: Scope) -> pa.Table:
        assert self.code and self.column
        rows = scope.known(changes.with_columns(rows, [self.column]), [self.column])
        values = to_objects(rows[require(rows.column_names, self.column)])
        shown, columns = visible(rows), dict[str, list[Any]]()
        messages: list[str | None] = [None] * len(values)
        try:
            transform = self.code.transform
            for index, value in enumerate(values):
                try:
                    values[index] = transform(value, Row(shown, columns, index))
                except (UnknownColumn, *_NO_ROWS_FAULT):
                    raise
                except Exception as error:
                    values[index], messages[index] = None, f"{type(error).__name__}: {error}"
        except Failure:
            raise
        except (Exception, SystemExit) as error:
            raise Failure(f"the code failed: {type(error).__name__}: {error}") from error
        details = pa.array(messages, pa.string())
        failed = where(pc.is_valid(details))
        errors = None if failed is None else Errors(failed, "`transform` raised an exception", details.drop_null())
        into = self.into or self.column
        return scope.check(rows, errors, changes.mark_unchanged(put(rows, into, from_objects(values)), into, None))

    def _in_bulk(self, chunks: Chunks, scope: Scope) -> Chunks:
        assert self.function
        first = at(scope.batch.origins.add(f"{scope.name}:"), 1)
        if not self.chunked and (everything := list(chunks)):
            chunks = iter([pa.concat_tables(everything)])
        for rows in chunks:
            result = self.function(visible(rows))
            result = simplify(result.rename_columns(distinct_names(result.column_names)))
            same_rows = self.chunked and result.num_rows == rows.num_rows
            yield result.append_column(AT, rows[AT]) if same_rows else numbered(result, first)
            first += result.num_rows

    def writes(self) -> list[str] | None:
        return [self.into or self.column] if self.column else None
