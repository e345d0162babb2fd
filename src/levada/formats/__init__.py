"""Bytes to and from Arrow. Each format is a module with `read`, and with `write` if Levada can write it."""

from importlib import import_module
from pathlib import PurePath
from types import ModuleType

_EXTENSIONS = {
    "csv": ("csv", "txt", "psv"),
    "tsv": ("tsv", "tab"),
    "json": ("json",),
    "ndjson": ("ndjson", "jsonl"),
    "parquet": ("parquet", "parq", "pq"),
    "orc": ("orc",),
    "avro": ("avro",),
    "protobuf": ("pb", "binpb", "protobuf"),
    "excel": ("xlsx", "xlsm", "xlsb", "xls", "ods"),
}
_FORMATS = {f".{extension}": name for name, extensions in _EXTENSIONS.items() for extension in extensions}
_CODECS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz", ".zip": "zip"}
_SHARED = {"tsv": "csv", "ndjson": "json"}


def codec_of(name: str) -> str | None:
    return _CODECS.get("." + name.rpartition(".")[2].lower())


def format_of(name: str) -> str | None:
    path = PurePath(name)
    return _FORMATS.get(PurePath(path.stem if codec_of(name) else path).suffix.lower())


def module(format: str) -> ModuleType:
    return import_module(f"{__name__}.{_SHARED.get(format, format)}")
