"""What the `lookup` step asks of a resource. A finder makes single attempts; retries and limits are not its job."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib.util import find_spec
from typing import ClassVar, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from levada.base import secrets
from levada.base.arrays import find, matches
from levada.base.errors import Failure, suggest
from levada.calls.policy import Service
from levada.kit.job import Job
from levada.types.convert import convert, to_text
from levada.types.names import TEXT
from levada.types.numbers import respell
from levada.types.reading import Reading

PLACE, MISFIT = "_levada_place", "_levada_misfit"


class Question(NamedTuple):
    """Its names are the resource's, as the user spelled them."""

    table: str | None
    match: Sequence[str]
    columns: Sequence[str] | None
    order: Sequence[tuple[str, bool]]
    """Columns, and whether each is descending."""
    most: int | None
    """How many matches of one key are of use. A finder may give more."""

    def resolve(self, names: Sequence[str]) -> "Question":
        """With the table's own spellings. Without `columns`, it asks for all that are not matched."""

        def spelled(name: str) -> str:
            if (found := name if name in names else find(names, name)) is None:
                raise Failure(f"`{self.table}` has no column `{name}`; {suggest(name, names)}")
            return found

        match = list(map(spelled, self.match))
        others = [name for name in names if name not in match and not name.startswith("_")]
        columns = list(map(spelled, self.columns)) if self.columns else others
        return self._replace(match=match, columns=columns, order=[(spelled(n), falls) for n, falls in self.order])


class Found(NamedTuple):
    rows: pa.Table
    """The matches of each key in order: `PLACE`, the key's position among those asked, then the columns of `schema`,
    then `MISFIT`, the name of a column whose value cannot be held unchanged."""
    unanswered: Sequence[int] = ()
    """The positions of the keys that must be asked again."""


class Finder(ABC):
    """Answers one question for many keys. `find` blocks, and is called from several threads."""

    schema: pa.Schema
    """The columns that it gives."""
    origin: str
    """Which data it reaches, to tell cached answers apart."""
    typed: bool = True
    """If not, the columns are JSON, and take their types from all that a batch finds."""
    most_keys: int | None = None
    """The service's limit for one request."""

    @abstractmethod
    def key(self, position: int, values: pa.Array, reading: Reading) -> pa.Array:
        """A row column as the keys that `find` takes. A value that can equal nothing in the table is null."""

    @abstractmethod
    def find(self, keys: pa.Table) -> Found:
        """The keys are distinct and hold no null."""

    def table(self, places: pa.Array, columns: Sequence[pa.Array], misfits: pa.Array | None = None) -> pa.Table:
        misfits = pa.nulls(len(places), TEXT) if misfits is None else misfits
        return pa.table([places, *columns, misfits], [PLACE, *self.schema.names, MISFIT])

    def nothing(self) -> pa.Table:
        return self.table(pa.array([], pa.int64()), [pa.nulls(0, kind) for kind in self.schema.types])


class Keyed(Service):
    """A resource in which rows can be looked up."""

    needs_table: ClassVar[bool] = True

    @abstractmethod
    def finder(self, job: Job, question: Question) -> Finder:
        """Makes one try at reading the table's description."""

    def require_driver(self, module: str) -> None:
        if find_spec(module) is None:
            raise Failure(f"the resource `{self.name}` needs {module}; install Levada again as levada[{self.kind}]")


def password_in(url: str) -> str:
    """The password in a URL or a connection string, which messages hide from now on."""
    found = re.search(r"://[^:/@]*:(.*)@|password\s*=\s*(?:'((?:\\.|[^'])*)'|([^\s&]*))", url)
    password = next(filter(None, found.groups()), "") if found else ""
    secrets.keep(password)
    secrets.keep(unquote(password))
    return unquote(password)


def as_key(values: pa.Array, kind: pa.DataType, reading: Reading) -> pa.Array:
    """Converts as `cast` does, so that 1.5 never finds 2. The number 7.0 finds the text `7`."""
    if kind == TEXT and (is_.is_floating(values.type) or is_.is_decimal(values.type)):
        return pc.coalesce(to_text(convert(values, pa.decimal128(38, 0)).values), to_text(values))
    return convert(values, kind, reading._replace(asked=True)).values


def as_number_key(values: pa.Array, reading: Reading) -> pa.Array:
    """Numbers as text, for a key that has more digits or places than any one type here."""
    number = respell(to_text(values), Reading(reading.decimal if values.type == TEXT else ".", asked=True))
    return pc.if_else(matches(number, r"-?[0-9.]+(?:[eE][-+]?[0-9]+)?"), number, None)
