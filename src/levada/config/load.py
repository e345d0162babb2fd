"""Loads a pipeline file, and reports all its mistakes at once."""

from datetime import date
from pathlib import Path
from typing import Any

from levada.base import secrets
from levada.base.errors import Invalid, Problem
from levada.base.text import untangle
from levada.config.document import Document
from levada.config.spec import PipelineSpec
from levada.formats import format_of
from levada.kit.fields import Parsed
from levada.kit.job import Job


def load_spec(path: Path, input: str | None = None, output: str | None = None) -> tuple[PipelineSpec, list[Path]]:
    """The pipeline, and the files that it was read from."""
    document = Document(path)
    if not isinstance(document.data, dict):
        raise Invalid(f"{path}:1: expected a pipeline, with keys such as `source`, `steps` and `sink`")
    data = {"name": path.stem, **document.data}
    stages = data["stages"] if isinstance(data.get("stages"), list) else []
    pipelines = [stage for stage in stages if isinstance(stage, dict)] or [data]
    if input:
        _redirect(pipelines[0], "source", "files", input)
    if output:
        _redirect(pipelines[-1], "sink", "files" if format_of(output) else "delta", output)
    spec, problems = None, list(document.problems)
    try:
        spec = PipelineSpec.parse(data)
    except Invalid as error:
        problems += error.problems
    unset = document.unset_variables()
    problems = (
        [p for p in problems if all(p.at != other.at for other in unset)]
        + unset
        + _undefined(document, [data, *pipelines])
    )
    if problems or spec is None:
        problems.sort(key=lambda problem: (str(problem.at.file), problem.at.line) if problem.at else ("", 0))
        raise Invalid(*dict.fromkeys(_shown(problem, path) for problem in problems))
    return spec, document.files


def _redirect(pipeline: dict[str, Any], role: str, kind: str, path: str) -> None:
    """Puts in another path. If the kind stays the same, so do its other options."""
    given = pipeline.get(role)
    options = given.get(kind) if isinstance(given, dict) else None
    pipeline[role] = {kind: {**(options if isinstance(options, dict) else {}), "path": path}}


def _undefined(document: Document, pipelines: list[dict[str, Any]]) -> list[Problem]:
    params = {k: v for p in pipelines if isinstance(p.get("params"), dict) for k, v in untangle(p["params"]).items()}
    job = Job("", date.today(), {name: "x" if v is None else v for name, v in params.items()}, {}, Path(), 0, print)
    found = ((text.parsed.undefined(job), text.at) for text in document.texts if isinstance(text.parsed, Parsed))
    return [Problem(message, at) for message, at in found if message]


def _shown(problem: Problem, path: Path) -> Problem:
    if problem.at is None:
        return Problem(f"{path}: {secrets.hide(problem.message)}")
    return Problem(secrets.hide(problem.message), problem.at._replace(source=secrets.hide(problem.at.source)))
