"""From rows to a request. Each part is filled in by itself and escaped for its place, so a value stays a value."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

import pyarrow as pa
from pydantic import AfterValidator

from levada.base.arrays import require
from levada.calls.line import Refused
from levada.connectors.rest.part import Fill, Part, Row, escape, in_path, keys_among, parts
from levada.connectors.rest.values import dumps, loads, spell
from levada.kit.job import Job
from levada.kit.rows import visible
from levada.types.names import JSON

_DOTS = re.compile(r"(?i)/(?:\.|%2e){1,2}(?:/|$)")
_NOT_IN_HEADERS = re.compile(r"[^\t -~]")
_LONGEST_URL, _UNFIT = 65_000, object()


class Request(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]
    body: str | None


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
        raise ValueError(f"`{name}` cannot be the name of a header")
    return name


HeaderName = Annotated[str, AfterValidator(_header_name)]


def header_value(value: str) -> str:
    if _NOT_IN_HEADERS.search(value):
        raise ValueError("a header cannot hold a line break, another control character, or letters outside ASCII")
    return value


def _filler(tree: Any, job: Job) -> Fill:
    if isinstance(tree, dict):
        fields = [(key, _filler(item, job)) for key, item in tree.items()]
        return lambda rows: {key: fill(rows) for key, fill in fields}
    if isinstance(tree, list):
        items = [_filler(item, job) for item in tree]
        return lambda rows: [fill(rows) for fill in items]
    return tree.as_value(job) if isinstance(tree, Part) else lambda rows: tree


def _pairs(fields: list[tuple[str, Fill]], rows: Sequence[Row]) -> list[str]:
    """A null is left out, and a list repeats its name."""
    pairs = []
    for name, fill in fields:
        if isinstance(value := fill(rows), list):
            pairs += [name + escape(spell(item)) for item in value if item is not None]
        elif value is not None:
            pairs.append(name + escape(spell(value)))
    return pairs


class Blueprint(NamedTuple):
    base_url: str
    method: str
    path: Part
    query: Mapping[str, Any]
    headers: Mapping[str, Part]
    body: Any
    form: Mapping[str, Any]

    def parts(self) -> list[Part]:
        return list(parts([self.path, self.query, self.headers, self.body, self.form]))

    def api_keys(self) -> list[str]:
        """The secrets that the step takes from the environment."""
        fields = (*self.query.items(), *self.headers.items(), *self.form.items(), ("", [self.path, self.body]))
        return keys_among(
            (f"{field} {name}", value)
            for field, tree in fields
            for part in parts(tree)
            for name, value in part.variables.items()
        )

    def reads(self, table: pa.Table, also: Sequence[str]) -> list[str]:
        """The columns that the templates read, as they spell them."""
        used = self.parts()
        names = visible(table).column_names if any(part.sees_all for part in used) else []
        return list(dict.fromkeys([*names, *also, *sorted(name for part in used for name in part.columns)]))

    def rows(self, table: pa.Table, also: Sequence[str]) -> list[Row | None]:
        """None for one with a value that cannot be sent."""
        names = self.reads(table, also)
        columns = [_objects(table[require(table.column_names, name)]) for name in names]
        if not names:
            return [{}] * len(table)
        return [None if _UNFIT in row else dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

    def builder(self, job: Job) -> Callable[[Sequence[Row]], Request]:
        """The function raises `Refused` for rows that cannot make a request."""
        base, _, fixed = self.base_url.partition("?")
        path, body = self.path.as_text(job, in_path), None if self.body is None else _filler(self.body, job)
        query, form = ([(f"{escape(k)}=", _filler(v, job)) for k, v in on.items()] for on in (self.query, self.form))
        headers = [(name.lower(), part.as_value(job)) for name, part in self.headers.items()]
        kind = "application/json" if body else "application/x-www-form-urlencoded"
        implied = {"content-type": kind} if body or form else {}

        def build(rows: Sequence[Row]) -> Request:
            try:
                place, _, inline = path(rows).partition("?")
                if "." in place and _DOTS.search(f"/{place}"):
                    raise Refused("a value in `path` is `.` or `..`, which would lead elsewhere")
                url = f"{base.rstrip('/')}/{place.lstrip('/')}" if place else base
                if search := "&".join(filter(None, (fixed, inline, *_pairs(query, rows)))):
                    url = f"{url}?{search}"
                if len(url) > _LONGEST_URL:
                    raise Refused(f"the address is longer than {_LONGEST_URL:,} characters")
                own = {name: header_value(spell(v)) for name, fill in headers if (v := fill(rows)) is not None}
                content = dumps(body(rows)) if body else "&".join(_pairs(form, rows)) if form else None
            except ValueError as error:
                raise Refused("the row's values do not fit in a request", str(error)) from None
            return Request(self.method, url, implied | own if own else implied, content)

        return build


def _objects(values: pa.ChunkedArray) -> list[Any]:
    try:
        objects: list[Any] = values.to_pylist(maps_as_pydicts="lossy")
    except (ValueError, OverflowError):
        return [_unusual(values[index : index + 1]) for index in range(len(values))]
    return [text and loads(text) for text in objects] if values.type == JSON else objects


def _unusual(one: pa.ChunkedArray) -> Any:
    """Python has no time with nanoseconds, and no date that is infinite or outside the years 1 to 9999."""
    with suppress(ValueError, OverflowError):
        return one.to_pylist(maps_as_pydicts="lossy")[0]
    if getattr(one.type, "unit", None) == "ns" and pa.types.is_temporal(one.type):
        return one.cast(pa.string())[0].as_py().replace(" ", "T")
    return _UNFIT
