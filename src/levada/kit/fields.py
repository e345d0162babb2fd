"""Types for options, so that an option of one sort means the same in every component."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AfterValidator, BeforeValidator, SecretStr, WithJsonSchema
from pydantic_core import core_schema

from levada import semantic
from levada.base import secrets
from levada.base.arrays import either, where
from levada.base.errors import Failure, suggest
from levada.base.templates import Template
from levada.base.text import Text, folder_of
from levada.kit.job import Job
from levada.types.convert import Converted, convert, misfit
from levada.types.names import TEXT, parse_type
from levada.types.reading import Reading


class Parsed:
    """An option given as text. Its constructor checks the text, and raises ValueError if it is wrong."""

    title: ClassVar[str]

    def __init__(self, text: str) -> None:
        self.text = str(text)

    def __str__(self) -> str:
        return self.text

    def undefined(self, job: Job) -> str | None:
        """A message if the text uses a parameter that the run lacks."""
        return None

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        typed_as = core_schema.str_schema(metadata={"pydantic_js_updates": {"format": cls.title}})
        return core_schema.no_info_plain_validator_function(
            cls._from_option, json_schema_input_schema=typed_as, serialization=core_schema.to_string_ser_schema()
        )

    @classmethod
    def _from_option(cls, value: object) -> Self:
        if isinstance(value, cls):
            return value
        if not isinstance(value, str | int | float | os.PathLike):
            quotes = "; put it in quotes if it starts with { or [" if value else ""
            raise ValueError(f"expected {cls.title}{quotes}")
        parsed = cls(value if isinstance(value, str) else str(value))
        if isinstance(value, Text):
            value.parsed = parsed
        return parsed


class Location(Parsed):
    """A path, relative to the file that holds it. It is a template over `params` and `run`."""

    title = "path"

    def __init__(self, text: str) -> None:
        super().__init__(text)
        if not text.strip():
            raise ValueError("the path is empty")
        if re.match(r"\w+://", text):
            raise ValueError("only local paths are supported")
        self.base = folder_of(text)
        self.template = Template(text)

    def undefined(self, job: Job) -> str | None:
        return self.template.undefined(job.variables)

    def render(self, job: Job) -> str:
        return self.template.render(job.variables)

    def resolve(self, job: Job) -> Path:
        if not (path := self.render(job)).strip():
            raise Failure(f"the path `{self.text}` is empty once it is filled in")
        return self.beside(path)

    def beside(self, path: str) -> Path:
        return Path(os.path.normpath(self.base / Path(path).expanduser()))


class ColumnType(Parsed):
    """A type that the pipeline asks for."""

    title = "type"

    def __init__(self, text: str) -> None:
        super().__init__(text)
        name = self.text.strip()
        self.semantic = name.lower() if name.lower() in semantic.NAMES else None
        try:
            self.arrow: pa.DataType = TEXT if self.semantic else parse_type(name)
        except ValueError as error:
            ours = suggest(name, semantic.NAMES)
            if ours.startswith("did") and "did you mean" not in str(error):
                raise ValueError(f"unknown type `{name}`; {ours}") from None
            raise

    def convert(self, values: pa.Array, reading: Reading) -> Converted:
        converted = convert(values, self.arrow, reading._replace(asked=True))
        if self.semantic is None:
            return converted
        normal = semantic.normalise(self.semantic, converted.values)
        return Converted(normal, either(converted.lost, where(pc.and_(converted.values.is_valid(), normal.is_null()))))

    def misfit(self, column: str) -> str:
        """Why a row is rejected when `convert` has lost its value."""
        return f"`{column}` is not a valid {self.semantic}" if self.semantic else misfit(column, self.arrow)


def _quantity(units: dict[str, float], example: str) -> Callable[[object], float]:
    def parse(value: object) -> float:
        match = re.fullmatch(r"\s*([0-9]+(?:\.[0-9]+)?)\s*([a-z%]*)\s*", str(value).lower())
        if match is None or match[2] not in units:
            raise ValueError(f"expected {example}")
        return float(match[1]) * units[match[2]]

    return parse


seconds = _quantity(
    {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}, "a duration such as 200ms, 10s, 10m, 2h or 30d"
)
size = _quantity({"mb": 1e6, "gb": 1e9, "tb": 1e12, "mib": 2**20, "gib": 2**30}, "a size such as 512MB or 2GB")
_share = _quantity({"": 1, "%": 0.01}, "a share such as 0.01 or 1%")


def _at_most_all(value: object) -> float:
    if (share := _share(value)) > 1:
        raise ValueError("expected a share of at most 1, such as 0.01 or 1%")
    return share


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _kept(secret: SecretStr) -> SecretStr:
    secrets.keep(secret.get_secret_value().strip())
    return secret


Names = Annotated[list[str], BeforeValidator(listed, json_schema_input_type=str | list[str])]
Duration = Annotated[float, BeforeValidator(seconds), WithJsonSchema({"type": "string", "format": "time span"})]
Share = Annotated[float, BeforeValidator(_at_most_all, json_schema_input_type=float | str)]
Secret = Annotated[SecretStr, AfterValidator(_kept)]
