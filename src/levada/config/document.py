"""Reads YAML or JSON into lists, dicts and `Text`, with includes and environment variables resolved."""

import os
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from levada.base.errors import Invalid, Position, Problem
from levada.base.text import Text

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^{}]*))?\}")
_MOST_BYTES, _MOST_VALUES, _DEEPEST = 10_000_000, 200_000, 64


class Document:
    def __init__(self, path: Path) -> None:
        self.problems: list[Problem] = []
        self.texts: list[Text] = []
        self.files: list[Path] = []
        self._open: list[tuple[Path, list[str]]] = []
        self._values = 0
        self.data = self._read(path, None, 0, structured=True)

    def _read(self, path: Path, at: Position | None, depth: int, structured: bool) -> Any:
        if any(path.resolve() == other.resolve() for other, _ in self._open):
            raise Invalid(Problem(f"{path} includes itself", at))
        content = _content(path, at)
        self.files.append(path)
        self._open.append((path, re.split(r"\r\n?|\n", content)))
        try:
            if not structured:
                return self._text(content, self._at(0, 0, 1), plain=False)
            # JSON may be indented with tabs, which YAML forbids. Inside a JSON string a tab is always escaped.
            node = YAML(typ="base", pure=True).compose(
                content.replace("\t", " ") if path.suffix.lower() == ".json" else content
            )
            return self._build(node, depth) if node else None
        except YAMLError as error:
            raise Invalid(self._syntax(error)) from None
        except RecursionError:
            raise Invalid(f"{path} is nested too deeply") from None
        finally:
            self._open.pop()

    def _at(self, line: int, column: int, width: int) -> Position:
        path, lines = self._open[-1]
        line = min(line, len(lines) - 1)
        return Position(path, line + 1, column, width, lines[line])

    def _syntax(self, error: YAMLError) -> Problem:
        mark = getattr(error, "problem_mark", None)
        at = self._at(mark.line, mark.column, 1) if mark else self._at(0, 0, 1)
        hint = ""
        if "\t" in at.source[: at.column + 1]:
            hint = "; indent with spaces, not tabs"
        elif re.search(r"\$\{|\{\{|: .*[^\s\"']: |: [%@`*]", at.source):
            hint = "; put the value in quotes"
        elif (opened := getattr(error, "context_mark", None)) and opened.line < at.line - 1:
            hint = f" ({getattr(error, 'context', '')} that starts on line {opened.line + 1})"
        return Problem(f"this does not parse: {getattr(error, 'problem', None) or error}{hint}", at)

    def _build(self, node: Node, depth: int) -> Any:
        start, end = node.start_mark, node.end_mark
        at = self._at(start.line, start.column, end.column - start.column if end.line == start.line else 1)
        self._values += 1
        if depth > _DEEPEST or self._values > _MOST_VALUES:
            raise Invalid(Problem(f"a pipeline holds at most {_MOST_VALUES:,} values, nested {_DEEPEST} deep", at))
        if isinstance(node, SequenceNode):
            built = ((item, self._build(item, depth + 1)) for item in node.value)
            return [
                v
                for item, value in built
                for v in (value if item.tag == "!include" and isinstance(value, list) else [value])
            ]
        if isinstance(node, MappingNode):
            return self._mapping(node, at, depth + 1)
        assert isinstance(node, ScalarNode)
        if node.style is None and node.value in ("", "~", "null", "Null", "NULL"):
            return None
        # JSON spells a character beyond the first plane as two escapes.
        text = self._text(
            node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace"), at, node.style is None
        )
        if node.tag == "!include":
            path = at.file.parent / text
            if text.unset:
                raise Invalid(*self.unset_variables())
            return self._read(path, at, depth + 1, structured=path.suffix.lower() in (".yaml", ".yml", ".json"))
        if str(node.tag).startswith("!"):
            self.problems.append(Problem(f"unknown tag `{node.tag}`; the only one is `!include`", at))
        return text

    def _mapping(self, node: MappingNode, at: Position, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, ScalarNode):
                raise Invalid(Problem("a value that starts with `{{` must be in quotes", at))
            start = key_node.start_mark
            key = self._text(key_node.value, self._at(start.line, start.column, len(key_node.value)), True, fill=False)
            value = self._build(value_node, depth)
            if key == "<<" and all(isinstance(base, dict) for base in (value if isinstance(value, list) else [value])):
                for base in value if isinstance(value, list) else [value]:
                    inherited = base | inherited
            elif key in mapping:
                self.problems.append(Problem(f"`{key}` is given twice", key.at))
            else:
                mapping[key] = value
        return {key: value for key, value in inherited.items() if key not in mapping} | mapping

    def _text(self, raw: str, at: Position, plain: bool, fill: bool = True) -> Text:
        unset = []

        def value(use: re.Match[str]) -> str:
            escaped, name, default = use.groups()
            if escaped:
                return use[0][1:]
            if name not in os.environ and default is None:
                unset.append(name)
            return os.environ.get(name, use[0]) if default is None else os.environ.get(name) or default

        text = Text(_VARIABLE.sub(value, raw) if fill else raw)
        text.at, text.plain, text.raw, text.unset = at, plain, raw, unset
        self.texts.append(text)
        return text

    def unset_variables(self) -> list[Problem]:
        """Known only after validation, which clears those that stand in code."""
        message = "the environment variable {0} is not set; set it, or give a default: ${{{0}:-value}}"
        return [Problem(message.format(name), text.at) for text in self.texts for name in text.unset]


def _content(path: Path, at: Position | None) -> str:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise Invalid(Problem(f"{path} is larger than the limit of {_MOST_BYTES // 10**6} MB", at))
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise Invalid(Problem(f"cannot read {path}: {error.strerror}", at)) from None
    except UnicodeError:
        raise Invalid(Problem(f"{path} is not UTF-8; save it as UTF-8", at)) from None
