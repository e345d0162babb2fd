"""Finds a message's description in a `.proto` file or a descriptor set."""

import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from levada.base.errors import suggest
from levada.kit.options import Mistake


def describe(path: Path, name: str | None, import_folders: Sequence[Path] = ()) -> Descriptor:
    """The message of that name, with or without its package, or else the file's only one."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise Mistake(f"cannot read {path}: {error.strerror}", "proto") from None
    files = _compile(path, [*import_folders, path.parent]) if path.suffix.lower() == ".proto" else _parse(content)
    pool = _pool(files)
    tops = [list(pool.FindFileByName(file.name).message_types_by_name.values()) for file in files]
    messages = {message.full_name: message for top in tops for message in _with_nested(top)}
    own = [full_name for full_name in messages if not full_name.startswith("google.")]
    if name is None:
        if len(tops[-1]) != 1:
            raise Mistake(f"`message` must say which message the files hold; {suggest('', own)}", "proto")
        return tops[-1][0]
    found = [name] if name in messages else [full_name for full_name in messages if full_name.endswith(f".{name}")]
    if len(found) > 1:
        raise Mistake(f"several messages are called `{name}`; {suggest('', found)}", "message")
    if not found:
        raise Mistake(f"there is no message `{name}`; {suggest(name, own)}", "message")
    return messages[found[0]]


def _with_nested(messages: Iterable[Descriptor]) -> Iterator[Descriptor]:
    for message in messages:
        if not message.GetOptions().map_entry:
            yield message
            yield from _with_nested(message.nested_types)


def _compile(path: Path, folders: Sequence[Path]) -> list[FileDescriptorProto]:
    """In a process of its own, because the compiler writes its messages straight to standard error."""
    common = find_spec("google.type.date_pb2")  # Google's common types are installed with their sources
    folders = [*folders, *([Path(common.origin).parents[2]] if common and common.origin else [])]
    with TemporaryDirectory() as scratch:
        out = Path(scratch, "descriptors")
        arguments = [*(f"-I{folder}" for folder in folders), "--include_imports", f"-o{out}", str(path)]
        done = subprocess.run([sys.executable, "-Pm", "grpc_tools.protoc", *arguments], capture_output=True, text=True)
        if done.returncode:
            errors = [line for line in done.stderr.splitlines() if "warning:" not in line]
            hint = " (name the folder that imports start from in `proto_paths`)" * ("File not found" in done.stderr)
            raise Mistake(f"{path.name} does not compile: {' '.join(errors[:3])}{hint}", "proto")
        return _parse(out.read_bytes())


def _parse(content: bytes) -> list[FileDescriptorProto]:
    try:
        if files := list(FileDescriptorSet.FromString(content).file):
            return files
    except DecodeError:
        pass
    raise Mistake("expected a file named *.proto, or a descriptor set as `protoc -o` writes it", "proto")


def _pool(files: Sequence[FileDescriptorProto]) -> DescriptorPool:
    pool, waiting = DescriptorPool(), {file.name: file for file in files}

    def add(name: str) -> None:
        if (file := waiting.pop(name, None)) is not None:
            for dependency in file.dependency:
                add(dependency)
            pool.Add(file)

    try:
        for file in files:
            add(file.name)
    except TypeError as error:
        raise Mistake(f"the descriptor set is incomplete; write it with --include_imports ({error})", "proto") from None
    return pool
