"""Prints a pipeline as a native file, to be saved beside the one it was read from."""

import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from levada.base.text import Text, texts_in, typed
from levada.config.load import Loaded
from levada.kit.fields import Location

_TAG = "tag:yaml.org,2002:"
_LAST = ["source", "steps", "sink", "stages"]
_INLINE = 70  # characters; a longer list or mapping gets a line for each item


def main(arguments: Namespace) -> int:
    loaded = Loaded(Path(arguments.file), arguments.input, arguments.output)
    if loaded.problems or not loaded.data:  # a variable must be set only if the translation depends on it
        raise loaded.invalid(loaded.problems or loaded.unset)
    _Writer(loaded, {arguments.input, arguments.output}).write()
    return 0


class _Writer:
    def __init__(self, loaded: Loaded, given_paths: set[str | None]) -> None:
        self._data, self._home, self._given_paths = loaded.data, loaded.path.absolute().parent, given_paths
        self._filled = [text for document in loaded.documents for text in texts_in(document.data) if text != text.raw]
        self._yaml = YAML(typ="safe", pure=True)
        self._yaml.indent(mapping=2, sequence=4, offset=2)
        self._yaml.width = sys.maxsize

    def write(self) -> None:
        # --input and --output have put their keys last.
        keys = sorted(self._data, key=lambda key: _LAST.index(key) if key in _LAST else -1)
        self._yaml.serialize(self._node({key: self._data[key] for key in keys}, inline=False), sys.stdout)

    def _node(self, value: Any, inline: bool = True, key: object = None) -> Node:
        if isinstance(value, dict):
            pairs = [(ScalarNode(_TAG + "str", str(name)), self._node(v, key=name)) for name, v in value.items()]
            return MappingNode(_TAG + "map", pairs, flow_style=inline and _is_short(pairs))
        if isinstance(value, list | tuple):
            items = [self._node(item, inline=not isinstance(item, dict)) for item in value]
            return SequenceNode(_TAG + "seq", items, flow_style=_is_short([(item,) for item in items]))
        if not isinstance(value, str):
            return self._bare("null" if value is None else str(value).lower())
        text = self._as_typed(value, key)
        if "\n" in text:
            return ScalarNode(_TAG + "str", text, style="|")
        if isinstance(value, Text) and value.plain:
            return self._bare(text)
        # Without quotes, these would be read as numbers where an option takes any structure.
        return ScalarNode(_TAG + "str", text, style='"' if "${" in text or typed(text) != text else None)

    def _bare(self, text: str) -> Node:
        return ScalarNode(self._yaml.resolver.resolve(ScalarNode, text, (True, False)), text)

    def _as_typed(self, value: str, key: object) -> str:
        if isinstance(value, Text):
            return self._from_home(value.raw, value.parsed.base) if isinstance(value.parsed, Location) else value.raw
        if key == "path" and value in self._given_paths:
            return self._from_home(value, Path.cwd()).replace("${", "$${")
        for text in self._filled:  # a dialect has built this from others, and must not give their secrets away
            value = value.replace(text, text.raw) if text else value
        return value

    def _from_home(self, path: str, base: Path) -> str:
        if base == self._home or "://" in path or path.startswith(("/", "~", "${")):
            return path
        return os.path.normpath(Path(os.path.relpath(base, self._home), path))


def _is_short(items: list[Any]) -> bool:
    nodes = [node for item in items for node in item]
    return all(isinstance(node, ScalarNode) and not set(node.value) & set("\n{'\"") for node in nodes) and (
        sum(len(node.value) + 2 for node in nodes) <= _INLINE
    )
