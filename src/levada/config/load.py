"""Loads a pipeline file, and reports all its mistakes at once."""

from datetime import date
from pathlib import Path
from typing import Any

from levada import dialects
from levada.base import secrets
from levada.base.errors import Invalid, Problem
from levada.base.text import texts_in, untangle
from levada.config.document import Document
from levada.config.spec import PipelineSpec
from levada.formats import format_of
from levada.kit.fields import Parsed
from levada.kit.job import Job


def load_spec(path: Path, input: str | None = None, output: str | None = None) -> tuple[PipelineSpec, list[Path]]:
    """The pipeline, and the files that it was read from."""
    loaded = Loaded(path, input, output)
    if (problems := loaded.problems + loaded.unset) or loaded.spec is None:
        raise loaded.invalid(problems)
    return loaded.spec, [file for document in loaded.documents for file in document.files]


class Loaded:
    """A file in its native form, with what is wrong in it."""

    def __init__(self, path: Path, input: str | None, output: str | None) -> None:
        self.path = path
        self.documents: list[Document] = []
        self.problems: list[Problem] = []
        self.data: dict[str, Any] = {}
        self.spec: PipelineSpec | None = None
        if typeset := dialects.typesetting(path):
            raise self.invalid(typeset)
        if not isinstance(given := self._read(path), dict):
            raise Invalid(f"{path}:1: expected a pipeline, with keys such as `source`, `steps` and `sink`")
        foreign = dialects.Foreign(given, path, input, output, self._read, self.problems)
        try:
            self.data = {"name": path.stem, **dialects.translate(foreign)}
        except Invalid as error:
            self.problems += error.problems
        else:
            if input:
                _redirect(_pipelines(self.data)[0], "source", "files", input)
            if output:
                _redirect(_pipelines(self.data)[-1], "sink", "files" if format_of(output) else "delta", output)
            self.spec, *_ = [self._check(data) for data in (self.data, *foreign.unused)]
        self.unset = [problem for document in self.documents for problem in document.unset_variables()]
        """A variable that is not set explains whatever else is wrong with its value."""
        self.problems = [p for p in self.problems if all(p.at != other.at for other in self.unset)]

    def invalid(self, problems: list[Problem]) -> Invalid:
        problems = sorted(problems, key=lambda p: (str(p.at.file), p.at.line) if p.at else ("", 0))
        return Invalid(*dict.fromkeys(_shown(problem, self.path) for problem in problems))

    def _read(self, path: Path) -> Any:
        self.documents.append(document := Document(path))
        self.problems += document.problems
        return document.data

    def _check(self, data: dict[str, Any]) -> PipelineSpec | None:
        spec = None
        try:
            spec = PipelineSpec.parse(data)
        except Invalid as error:
            self.problems += error.problems
        self.problems += _undefined(data)
        return spec


def _pipelines(data: dict[str, Any]) -> list[dict[str, Any]]:
    stages = data["stages"] if isinstance(data.get("stages"), list) else []
    return [stage for stage in stages if isinstance(stage, dict)] or [data]


def _redirect(pipeline: dict[str, Any], role: str, kind: str, path: str) -> None:
    """Puts in another path. If the kind stays the same, so do its other options."""
    given = pipeline.get(role)
    options = given.get(kind) if isinstance(given, dict) else None
    pipeline[role] = {kind: {**(options if isinstance(options, dict) else {}), "path": path}}


def _undefined(data: dict[str, Any]) -> list[Problem]:
    pipelines = [data, *_pipelines(data)]
    params = {k: v for p in pipelines if isinstance(p.get("params"), dict) for k, v in untangle(p["params"]).items()}
    job = Job("", date.today(), {name: "x" if v is None else v for name, v in params.items()}, {}, Path(), 0, print)
    found = ((text.parsed.undefined(job), text.at) for text in texts_in(data) if isinstance(text.parsed, Parsed))
    return [Problem(message, at) for message, at in found if message]


def _shown(problem: Problem, path: Path) -> Problem:
    if problem.at is None:
        return Problem(f"{path}: {secrets.hide(problem.message)}")
    return Problem(secrets.hide(problem.message), problem.at._replace(source=secrets.hide(problem.at.source)))
