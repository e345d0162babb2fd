"""A curation file as three stages: format the events, anonymise them, and fold them into a table.

Between the stages an event is `event.source_data`, `operation` and `meta`. `meta` holds no value of the row.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, Field

from levada.base.arrays import find
from levada.base.errors import Position, Problem
from levada.base.text import rewritten
from levada.dialects import Foreign, Kept
from levada.kit import changes
from levada.kit.options import Mistake, Options

Json = dict[str, Any]

_ROW = "event.source_data"
_META = {
    "position": (changes.POSITION, "bigint"),
    "subposition": (changes.SUBPOSITION, "bigint"),
    "changed_at": (changes.TIME, "timestamptz"),
    "unchanged": (changes.UNCHANGED, "text[]"),
}
"""The fields of `meta` that carry a change event's own columns from the first stage to the last."""
_DATE_MACROS = {"ds": "{{ run.date }}", "ds_nodash": "{{ run.date | replace('-', '') }}"}
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|(?<![\w-])--(?!-).*|#.*')
_LONG_DASHES = re.compile(r'"\d{4}(?!-\d\d-\d)[-\u2010-\u2015\u2212]\d\d[-\u2010-\u2015\u2212]\d\d"')


class Place(Options):
    path: Kept

    @property
    def dated(self) -> str:
        """With the run's date where the path has one of Airflow's macros for it."""
        macro = re.compile(r"\{\{\s*(ds|ds_nodash)\s*\}\}")
        return rewritten(self.path, lambda path: macro.sub(lambda use: _DATE_MACROS[use[1]], path))

    def is_within(self, other: "Place") -> bool:
        return Path(os.path.normpath(self.dated)).is_relative_to(os.path.normpath(other.dated))


class Events(Place):
    """Any further key is an option of the `files` source, which checks it."""

    model_config = ConfigDict(extra="ignore")


class Parquet(Place):
    format: Literal["parquet"] = "parquet"


class Table(Place):
    format: Literal["delta"] = "delta"


class Formatter(Options):
    input: Events
    output: Parquet
    cdc: dict[Kept, Any] = Field({})


class Rule(Options):
    col_name: Kept
    type: Kept | None = None
    anonymization_type: Literal["hash", "start_of_year", "delete"]

    @property
    def column(self) -> str:
        return self.col_name.removeprefix(f"{_ROW}.")


class Anonymization(Options):
    input: Parquet
    output: Parquet
    rules: list[Rule] = Field(min_length=1)


class Config(Options):
    identifiers: list[Kept] = Field(min_length=1)
    timestamp_column: Kept | None = None


class Snapshot(Options):
    type: Literal["scd1", "scd2"]
    config: Config
    input: Parquet
    output: Table
    table_name: Kept | None = None


class Curation(Options):
    dag_name: Kept
    type: Literal["mysql", "postgres", "generic", "protobuf"]
    start_date: Kept | None = None
    schedule: Kept | None = None
    tribe: Kept | None = None
    squad: Kept | None = None
    email: Kept | None = None
    load_type: Literal["full", "incremental"]
    event_formatter: Formatter
    anonymization: Anonymization | None = None
    snapshot: Snapshot

    @property
    def is_log(self) -> bool:
        return self.type in ("mysql", "postgres")

    @property
    def rules(self) -> list[Rule]:
        return self.anonymization.rules if self.anonymization else []

    def mistakes(self) -> Iterator[Mistake]:
        if self.event_formatter.cdc and not self.is_log:
            yield Mistake("`cdc` is for the types `mysql` and `postgres`", "event_formatter", "cdc")
        yield from self._path_mistakes()
        config, columns = self.snapshot.config, [rule.column for rule in self.rules]
        for index, rule in enumerate(self.rules):
            at = ("anonymization", "rules", index, "col_name")
            if find(columns[:index], rule.column):
                yield Mistake(f"`{rule.column}` has a rule already", *at)
            if find(config.identifiers, rule.column) and rule.anonymization_type != "hash":
                yield Mistake(f"`{rule.column}` is an identifier, and only `hash` keeps its rows apart", *at)
            if find([config.timestamp_column or ""], rule.column) and not self.is_log:
                yield Mistake(f"`{rule.column}` is the `timestamp_column`, and could no longer order the rows", *at)

    def _path_mistakes(self) -> Iterator[Mistake]:
        taken: dict[str, Place] = {"the events": self.event_formatter.input}
        for name in ("event_formatter", "anonymization", "snapshot"):
            if stage := getattr(self, name):
                if other := next((other for other, place in taken.items() if place.is_within(stage.output)), None):
                    yield Mistake(
                        f"this path holds {other}; give each stage a folder of its own", name, "output", "path"
                    )
                taken[f"the output of `{name}`"] = stage.output
        raw, read = self.event_formatter.output, self.snapshot.input
        if self.anonymization and (raw.is_within(read) or read.is_within(raw)):
            fix = "read the output of `anonymization`"
            yield Mistake(f"this would put raw personal data in the table; {fix}", "snapshot", "input", "path")


def typesetting(path: Path, text: str) -> list[Problem]:
    problems = []
    for number, line in enumerate(text.split("\n"), 1):
        for token in _TOKEN.finditer(line):
            at = Position(path, number, token.start(), len(token[0]), line)
            if token[0].startswith("--"):
                problems.append(Problem("JSON has no `--` remarks; remove this one", at))
            elif _LONG_DASHES.fullmatch(token[0]):
                problems.append(Problem("this date has long dashes; type plain hyphens, as in 2026-03-14", at))
    return problems


def translate(foreign: Foreign) -> Json:
    file = Curation.parse(foreign.data)
    stages = [
        _formatter(file, foreign.data["event_formatter"]["input"]),
        *([_anonymization(file, file.anonymization)] if file.anonymization else []),
    ]
    return _given(
        name=file.dag_name,
        description=file.snapshot.table_name and rewritten(file.snapshot.table_name, "Builds the table {}.".format),
        owner=_given(tribe=file.tribe, squad=file.squad, email=file.email),
        schedule=file.schedule,
        start_date=file.start_date,
        stages=[*stages, _snapshot(file)],
    )


def _formatter(file: Curation, events: Json) -> Json:
    stage, steps = file.event_formatter, list[Json]()
    if file.is_log:
        options = {"format": "debezium", "key": file.snapshot.config.identifiers, **stage.cdc}
        # Without a schema beside the event a date or a time is a count, and only its rule says that it is one.
        kinds = {rule.column: str(rule.type).lower() for rule in file.rules if "." not in rule.column}
        dates = {name: kind for name, kind in kinds.items() if re.fullmatch("date|timestamp(_[mun]s)?", kind)}
        if dates and isinstance(columns := options.get("columns", {}), dict):
            options["columns"] = {name: kind for name, kind in dates.items() if not find(columns, name)} | columns
        steps.append({"cdc": options})
    return {
        "name": "event_formatter",
        "source": _source(file, stage.input, {"wait": "10s", **events}),
        "steps": [*steps, {"sql": _packing(file)}],
        "sink": {"files": {"path": stage.output.dated, "format": "parquet"}},
    }


def _packing(file: Curation) -> str:
    meta = ",\n      ".join(
        f"{field}: {name if file.is_log else 'null'}::{kind}" for field, (name, kind) in _META.items()
    )
    columns = f"lambda name: name not in {tuple(changes.TYPES)}" if file.is_log else "*"
    return f"""\
select event, operation, meta from (
  select
    null as {changes.UNCHANGED}, -- counts only if the input has no such column
    {{source_data: struct_pack(*columns({columns}))}} as event,
    {changes.OP if file.is_log else repr(changes.CREATE)} as operation,
    {{
      source_type: '{file.type}',
      loaded_at: now(),
      {meta}
    }} as meta
  from input
)
"""


def _anonymization(file: Curation, stage: Anonymization) -> Json:
    columns = {
        rewritten(rule.col_name, f"{_ROW}.{rule.column}"): rule.anonymization_type.replace("hash", "sha256")
        for rule in stage.rules
    }
    steps: list[Json] = [{"anonymize": {"columns": columns}}]
    if file.is_log:  # a delete passes whatever its old values are, but only if it is known for one
        marks = {changes.OP: "operation", changes.POSITION: "meta.position"}
        steps = [{"derive": marks}, *steps, {"drop": list(marks)}]
    return {
        "name": "anonymization",
        "source": _source(file, stage.input, {"format": "parquet"}),
        "steps": steps,
        "sink": {"files": {"path": stage.output.dated, "format": "parquet"}},
    }


def _snapshot(file: Curation) -> Json:
    stage, columns = file.snapshot, [f"unnest({_ROW})"]
    if file.is_log:
        columns += [f"operation as {changes.OP}", *(f"meta.{field} as {name}" for field, (name, _) in _META.items())]
    order = stage.config.timestamp_column
    order = None if order and find((rule.column for rule in file.rules), order) else order
    table = _given(path=stage.output.dated, mode=stage.type, key=stage.config.identifiers, order_by=order)
    return {
        "name": "snapshot",
        "source": _source(file, stage.input, {"format": "parquet"}),
        "steps": [{"sql": "select\n  " + ",\n  ".join(columns) + "\nfrom input\n"}],
        "sink": {"delta": table},
    }


def _source(file: Curation, place: Place, options: Json) -> Json:
    return {"files": {"path": None, **options} | {"path": place.dated, "load": file.load_type}}


def _given(**keys: Any) -> Json:
    return {key: value for key, value in keys.items() if value}
