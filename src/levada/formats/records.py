"""Cuts CSV into blocks of whole records, and takes out the lines whose quotes are wrong.

A lenient parser lets one stray quote swallow the lines after it. Checking the quotes first makes that one reject.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, pairwise
from typing import NamedTuple

from levada.formats.input import LONGEST_RECORD, Broken, check_length, line_end
from levada.formats.layout import Layout
from levada.formats.reader import ReaderOptions

_LINE = re.compile(rb"[^\r\n]*")
BAD_QUOTE = "a quote is not closed where its field ends (see the options `quote` and `escape`)"


class Block(NamedTuple):
    content: bytes | memoryview
    broken: list[Broken]
    quoted: bool
    last: bool


class _Grammar(NamedTuple):
    quick: re.Pattern[bytes]
    """Leaps from quote to quote, and matches all of a block that is in order."""
    records: re.Pattern[bytes]
    unfinished: re.Pattern[bytes]
    padding: re.Pattern[bytes]


@cache
def _grammar(delimiter: str, quote: str, escape: str, padded: bool) -> _Grammar:
    d, q, e = map(re.escape, (delimiter, quote, escape))
    escaped, gap = f"|{e}." if e else "", " *+" if padded else ""
    inside = f"[^{q}{e}]*+(?:(?:{q}{q}{escaped})[^{q}{e}]*+)*+"
    field = rf"(?:{gap}{q}{inside}{q}|(?!{gap}{q})(?:[^{d}{e}\r\n]++{escaped})*+)"
    quick = rf"(?:[^{q}]++|(?<![^{d}\r\n]){q}{inside}{q}(?![^{d}\r\n])|(?<=[^{d}\r\n]){q})*+"
    patterns = (
        "" if padded or e else quick,
        rf"(?:{field}(?:{d}{field})*+(?:\r\n?|\n|\Z))*+",
        rf"(?:{field}{d})*+{gap}{q}{inside}",
        rf"((?<![^{d} \r\n]){q}{inside}{q})|(?<={d}) ",
    )
    return _Grammar(*(re.compile(pattern.encode(), re.DOTALL) for pattern in patterns))


def count_lines(content: bytes) -> int:
    ends = content.count(b"\n") + (content.count(b"\r") - content.count(b"\r\n") if b"\r" in content else 0)
    return ends + (not content.endswith((b"\n", b"\r")) and bool(content))


def blocks(text: Iterable[bytes], layout: Layout, options: ReaderOptions) -> Iterator[Block]:
    grammar = _grammar(layout.delimiter, options.quote or "\0", options.escape or "", layout.padded)
    rest = b""
    for more, following in pairwise(chain(text, [None])):
        assert more is not None
        content, last = rest + more, following is None
        cut = len(content) if last else line_end(content)
        quoted = bool(options.quote) and options.quote.encode() in content
        whole: bytes | memoryview = memoryview(content)[:cut]
        broken: list[Broken] = []
        if quoted and not grammar.quick.fullmatch(content, 0, cut):
            whole, cut = _without_bad_quotes(content, cut, last, grammar, broken)
        check_length(len(rest := content[cut:]))
        if cut:
            yield Block(grammar.padding.sub(rb"\1", bytes(whole)) if layout.padded else whole, broken, quoted, last)


def _without_bad_quotes(
    content: bytes, cut: int, last: bool, grammar: _Grammar, broken: list[Broken]
) -> tuple[bytes, int]:
    kept, start, line = [], 0, 1
    while True:
        good = grammar.records.match(content, start, cut)
        assert good
        kept.append(good[0])
        start, line = good.end(), line + count_lines(good[0])
        continues = (
            not last and len(content) - start < LONGEST_RECORD and grammar.unfinished.fullmatch(content, start, cut)
        )
        if start == cut or continues:
            return b" ".join(kept), start  # a space stands in for each line taken out
        bad = _LINE.match(content, start)
        assert bad
        broken.append(Broken(line, BAD_QUOTE, bad[0].decode(errors="replace")))
        start = bad.end()
